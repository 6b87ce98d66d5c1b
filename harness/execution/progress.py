"""Shows progress: a bar on a terminal, and one line for each 10% of the work in a log."""

import click
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

_MIN_LOGGED_TOTAL = 20


class ProgressBar(Progress):
    """The progress of `total` units of work, labelled `title`."""

    def __init__(self, title: str, total: float) -> None:
        console = Console(stderr=True, markup=False)
        columns = (*Progress.get_default_columns()[1:], TimeElapsedColumn())
        super().__init__(
            title.replace("{", "{{").replace("}", "}}").replace("[", r"\["),
            *columns,
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._title, self._total, self._logged_tenths = title, total, 0
        self._task_id = self.add_task(title, total=total)

    def show_progress(self, completed: float) -> None:
        """Show that `completed` units of work are done."""
        self.update(self._task_id, completed=completed)
        is_logged = self.disable and self._total >= _MIN_LOGGED_TOTAL
        if is_logged and (tenths := int(10 * completed / self._total)) > self._logged_tenths:
            self._logged_tenths = tenths
            click.echo(f"{self._title}: {10 * tenths}%", err=True)
