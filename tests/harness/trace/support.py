"""Assertions on the traces of planted faults."""

import inspect
import math
import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[3] / "docs" / "tracing.md").read_text("utf-8")
EXAMPLES = re.findall(r"^```python\n(.*?)^```", MANUAL, re.S | re.M)


def find_fault_line(code):
    """Return the file and the number of the line of the function or class `code` with `# fault`."""
    lines, start = inspect.getsourcelines(code)
    index = next(index for index, text in enumerate(lines) if "# fault" in text)
    return inspect.getsourcefile(inspect.unwrap(code)), start + index


def get_case_id(value):
    return getattr(value, "__name__", None)


def assert_observed_fault(trace, code, suggestion):
    actual = [(each.file, each.line, each.observed) for each in trace.findings]
    assert actual == [(*find_fault_line(code), True)], str(trace)
    assert not trace.ok
    assert not trace.not_checked
    (finding,) = trace.findings
    assert math.isfinite(finding.expected), str(trace)
    assert "from float64" not in str(finding)
    assert (suggestion in str(finding.suggestion)) if suggestion else not finding.suggestion, trace
    assert "cumulant" not in finding.reproducer
    with pytest.raises(AssertionError, match="expected"):
        exec(finding.reproducer, {})


def assert_latent_fault(trace, code):
    actual = [(each.file, each.line, each.observed) for each in trace.findings]
    assert actual == [(*find_fault_line(code), False)], str(trace)
    assert trace.ok
    assert not trace.not_checked
    (finding,) = trace.findings
    assert 2 <= finding.growth <= 64
    assert f"{finding.growth} times" in str(finding)
    verdicts = {max(x.factor, 1 / x.factor): x.verdict for x in finding.cell.scale_samples}
    first_failure = min(x for x in verdicts if verdicts[x] in ("wrong", "nonfinite"))
    assert (first_failure, verdicts[first_failure]) == (finding.growth, finding.verdict)
