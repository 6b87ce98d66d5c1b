"""The names, signatures and options that the manual of release 0.1.0 documents still exist."""

import importlib
import inspect

import pytest

from cumulant.harness import assert_accurate, audit
from cumulant.harness.cli import main
from cumulant.harness.planning.settings import Settings
from cumulant.reference import define, evaluate
from cumulant.reference.families import Conjugate, Family, Form
from cumulant.reference.families.family import WORDS
from tests.harness.support import FRAMEWORKS

MODULE_NAMES = {
    "harness": "AuditResult assert_accurate audit",
    "reference": "define evaluate",
    "reference.families": "Conjugate Family Form register",
    "reference.families.parameters": """REAL POSITIVE NONNEGATIVE NEGATIVE ABOVE_MINUS_ONE LOGIT
        LOGIT_ABOVE_MINUS_INFINITY LOGIT_BELOW_INFINITY PROBABILITY NONZERO_PROBABILITY
        PROBABILITY_BELOW_ONE COUNT BIT""",
    "reference.families.vector_parameters": """REALS POSITIVES ABOVE_MINUS_ONES FREE_LOGITS LOGITS
        PROBABILITIES SIMPLEX_POINT ONE_HOT AT_MOST_ONE_HOT COUNTS COVARIANCE NEGATIVE_DEFINITE""",
    "reference.symbolic.expressions": "gradient mark",
    "reference.symbolic.functions": """exp expm1 log log1p sqrt sigmoid softplus log1mexp absolute
        lgamma logit logsumexp PI LOG_ROOT_TWO_PI""",
}
# The parameters that may be passed by position, then the keywords.
SIGNATURES = {
    audit: ("function operation", "framework dtype order mode at domain allow profile device"),
    assert_accurate: ("function operation", "baseline name framework dtype"),
    define: ("domain", "logits constants name"),
    evaluate: ("operation", "order digits"),
    Form: ("parameters to_natural from_natural suffix", ""),
    Conjugate: ("family variable parameters", ""),
}
STABLE_SIGNATURES = {
    "softplus log_sigmoid sigmoid log1mexp ndtr log_ndtr": "x",
    "logaddexp": "x y",
    "logsumexp": "z axis keepdims",
    "softmax log_softmax": "z axis",
    "log_beta": "a b",
    "log_multibeta": "alpha axis keepdims",
    "bce_with_logits": "z y",
    "cross_entropy": "z y axis keepdims",
    "probit_nll": "m y",
}
RUN_OPTIONS = "-f --framework -o --operation --as --dtype --mode --device --out --timeout"
ACCURACY_OPTIONS = f"{RUN_OPTIONS} --order --domain --allow --junit --markdown --jobs"
CHUNK_OPTIONS = f"{ACCURACY_OPTIONS} --subject --scheduler --restart"
COMMAND_OPTIONS = {
    "check": f"""{ACCURACY_OPTIONS} --at --profile --baseline --update-baseline --no-baseline
        --prune""",
    "sweep": f"{CHUNK_OPTIONS} --range",
    "search": f"{CHUNK_OPTIONS} --seconds --calls --seed --baseline",
    "bench": f"""{RUN_OPTIONS} --task --size --classes --profile --threads --json --baseline
        --update-baseline --tolerance""",
    "diff": "--junit --markdown",
    "pin": "--baseline -f --framework -o --operation",
    "report": "--out --baseline --markdown --csv",
    "oracle": "--order --digits",
    "list": "",
}


def find_missing_names(names, available):
    """Return those of the whitespace-separated `names` that are not in `available`."""
    return set(names.split()).difference(available)


@pytest.mark.parametrize("module_name", MODULE_NAMES)
def test_module_exports_its_names(module_name):
    module = importlib.import_module(f"cumulant.{module_name}")
    assert [name for name in MODULE_NAMES[module_name].split() if not hasattr(module, name)] == []


@pytest.mark.parametrize("function", SIGNATURES)
def test_signature_accepts_its_arguments(function):
    positional, keywords = map(str.split, SIGNATURES[function])
    signature = inspect.signature(function)
    assert list(signature.bind(*positional, **dict.fromkeys(keywords)).args) == positional
    assert list(signature.parameters)[: len(positional)] == positional


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_stable_functions_keep_their_signatures(framework):
    module = importlib.import_module(f"cumulant.stable.{framework}")
    for names, parameters in STABLE_SIGNATURES.items():
        for name in names.split():
            signature, expected = inspect.signature(getattr(module, name)), parameters.split()
            assert list(signature.bind(*expected).arguments) == expected, name


def test_family_keeps_its_members_and_words():
    members = """name observation natural statistic log_partition forms fixed log_base mean variance
        identity mean_log_base summed_entropy conjugate"""
    assert not find_missing_names(members, [*vars(Family), *Family.__annotations__])
    words = """exp log lgamma softplus log1mexp logsumexp log_beta log_multibeta symmetric
        log_determinant inverse_form"""
    assert not find_missing_names(words, WORDS)


def test_audit_result_keeps_its_members():
    result = audit(abs, "softplus", framework="numpy", at=[-1.0], order=1)
    assert (result.ok, bool(result), result.points) == (False, False, 1)
    assert "no autodiff" in result.unmeasured[0].reason
    (finding,) = result.findings
    assert (finding.verdict, finding.order, finding.arguments) == ("wrong", 0, (-1.0,))
    assert (finding.got, finding.expected) == (1, pytest.approx(0.3132617))
    assert (finding.drop_in, "assert" in finding.reproducer) == (
        "cumulant.stable.numpy.softplus",
        True,
    )


@pytest.mark.parametrize("name", COMMAND_OPTIONS)
def test_command_keeps_its_options(name):
    options = [option for item in main.get_command(None, name).params for option in item.opts]
    assert not find_missing_names(COMMAND_OPTIONS[name], options)


def test_pytest_options_and_settings_keep_their_names(pytestconfig):
    shared = "framework operation dtype mode device profile out baseline"
    options = [name.removeprefix("cumulant_") for name in vars(pytestconfig.option)]
    assert not find_missing_names(f"{shared} strict update_baseline", options)
    assert not find_missing_names(f"{shared} order allow jobs timeout", Settings.__struct_fields__)
