"""State that the pytest plugin shares with `assert_accurate`. It must stay cheap to import."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pytest

UPDATE_OPTION = "--cumulant-update-baseline"


def get_cumulant_options(config: "pytest.Config") -> dict[str, Any]:
    """Return the `--cumulant-*` options that are set in `config`, by setting name."""
    names = ("framework", "operation", "dtype", "mode", "profile", "device", "out", "baseline")
    options = {name: config.getoption(f"cumulant_{name}") for name in names}
    for name in ("out", "baseline"):
        if options[name]:
            options[name] = config.invocation_params.dir / options[name].expanduser()
    return {name: value for name, value in options.items() if value not in (None, [])}


class RunningTest:
    """The options and the gate state of the pytest `item` that is running."""

    def __init__(self, item: "pytest.Item") -> None:
        self.name, self.root = item.nodeid, item.config.rootpath
        self.options = get_cumulant_options(item.config)
        self.is_updating: bool = item.config.option.cumulant_update_baseline
        self.is_gated = False
        self.unnamed_functions: list[object] = []  # recorded under the test's name
        self.notes: list[str] = []  # printed in the terminal summary


current_test: RunningTest | None = None
