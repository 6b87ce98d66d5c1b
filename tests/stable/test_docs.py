"""The fit in docs/stable.md does what the page says that it does."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy.optimize
import scipy.special


@pytest.mark.framework("torch")
def test_the_probit_fit_fails_with_torchs_function_and_converges_with_the_drop_in(capsys):
    page = (Path(__file__).parents[2] / "docs" / "stable.md").read_text("utf-8")
    script, printed = re.findall(r"```\w*\n(.*?)```", page.split("## A fit")[1], re.S)[:2]
    names = {}
    exec(script, names)
    library_line, drop_in_line = capsys.readouterr().out.splitlines()
    assert drop_in_line == printed.splitlines()[1]

    signed = (names["sign"][:, None] * names["features"]).double().numpy()
    _, optimum = scipy.optimize.minimize(
        lambda w: -scipy.special.log_ndtr(signed @ w).sum(), [0, 0]
    ).x
    assert float(drop_in_line.split()[-1]) == pytest.approx(optimum, abs=1e-5)
    assert not np.isclose(float(library_line.split()[-1]), optimum, atol=1)
