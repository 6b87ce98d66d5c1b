"""The report: one HTML file that needs no network.

Python judges, ranks and packs the results. The page's script unpacks an operation's details when a
view needs them, applies the reader's selection and draws. It creates elements and never parses
markup, so a user's text stays text.
"""

import base64
import hashlib
from pathlib import Path

import jinja2
from markupsafe import Markup

from cumulant.reports.analysis.report_model import ReportModel
from cumulant.reports.page.details import build_details
from cumulant.reports.page.index import build_index
from cumulant.reports.page.packing import pack_json
from cumulant.reports.page.plots import ToleranceFunction

_TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"


def render_page(model: ReportModel, compute_tolerance: ToleranceFunction = lambda *_: None) -> str:
    """Return the HTML of `model`. `compute_tolerance` supplies the tolerance that plots shade."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True)
    # The files form one module, and nothing runs until all of them are defined.
    script = _read_templates("script/*.js") + "\nawait startReport();\n"
    return environment.from_string(_read_templates("*.html")).render(
        summary=model.baseline or model.summary,
        index=pack_json(build_index(model)),
        operation_details=(
            pack_json(build_details(model, name, compute_tolerance)) for name in model.operations
        ),
        style=Markup(_read_templates("style/*.css")),
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _read_templates(pattern: str) -> str:
    """Return the concatenated template files that match `pattern`."""
    return "\n".join(path.read_text("utf-8") for path in sorted(_TEMPLATE_DIRECTORY.glob(pattern)))
