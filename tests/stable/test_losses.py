"""The options of cross-entropy, and the entropy and divergence, in every framework."""

import math

import numpy as np
import pytest
import scipy.special

from tests.harness.support import FRAMEWORKS

pytestmark = pytest.mark.parametrize("framework", FRAMEWORKS)
LOGITS = np.random.default_rng(0).normal(size=(2, 3, 4))
LABELS = np.array([[0, 3, -100], [2, -100, 1]])
WEIGHT = np.array([0.5, 2.0, 0.0, 1.5])


def compute_expected_loss(labels, weight=1.0, label_smoothing=0.0, reduction="none"):
    one_hot = labels[..., None] == np.arange(4)
    targets = (one_hot * (1 - label_smoothing) + label_smoothing / 4) * weight
    losses = -(targets * scipy.special.log_softmax(LOGITS, -1)).sum(-1) * (labels >= 0)
    if reduction == "none":
        return losses
    return losses.sum() / ((one_hot * weight).sum() if reduction == "mean" else 1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reduction": "mean", "weight": WEIGHT},
        {"reduction": "sum", "label_smoothing": 0.25},
        {"reduction": "mean", "label_smoothing": 0.25, "weight": WEIGHT},
    ],
    ids=" ".join,
)
def test_class_indices_match_the_definition(stable, create_array, read_array, options):
    expected = compute_expected_loss(LABELS, **options)
    if "weight" in options:
        options = options | {"weight": create_array(WEIGHT)}
    loss = stable.cross_entropy(create_array(LOGITS), create_array(LABELS, "int32"), **options)
    actual, dtype = read_array(loss)
    np.testing.assert_allclose(actual.squeeze(), expected, rtol=1e-5)
    assert dtype == "float32"


def test_class_indices_along_another_axis(stable, create_array, read_array):
    z, labels = create_array(np.moveaxis(LOGITS, -1, 1)), np.where(LABELS < 0, 255, LABELS)
    for y in (labels, labels[:, None]):
        loss = stable.cross_entropy(z, create_array(y, "int32"), 1, True, ignore_index=255)
        expected = compute_expected_loss(LABELS)[:, None]
        np.testing.assert_allclose(read_array(loss)[0], expected, rtol=1e-5)


def test_a_list_of_integers_is_read_by_its_shape(stable, create_array, read_array):
    z, log_p = create_array(LOGITS[0]), scipy.special.log_softmax(LOGITS[0], -1)
    for y in ([1, 1, 1], [0, 1, 0, 0]):
        actual, _ = read_array(stable.cross_entropy(z, y))
        np.testing.assert_allclose(actual, -log_p[:, 1], rtol=1e-5)


def test_options_apply_to_probabilities(stable, create_array, read_array):
    labels = np.abs(LABELS) % 4
    y, weight = create_array(np.eye(4)[labels]), create_array(WEIGHT)
    loss = stable.cross_entropy(
        create_array(LOGITS), y, weight=weight, label_smoothing=0.25, reduction="mean"
    )
    expected = compute_expected_loss(labels, WEIGHT, 0.25).mean()
    np.testing.assert_allclose(read_array(loss)[0].squeeze(), expected, rtol=1e-5)


def test_an_ignored_row_costs_nothing_even_if_masked(stable, create_array, read_array):
    z = create_array([[-math.inf] * 2, [0.0, -math.inf], [0.0, math.nan]])
    actual, _ = read_array(stable.cross_entropy(z, create_array([-100, 1, 0], "int32")))
    np.testing.assert_array_equal(actual, [0, math.inf, math.nan])


@pytest.mark.parametrize("label", [-1, 4])
def test_an_index_out_of_range_is_no_loss(framework, stable, create_array, read_array, label):
    arguments = create_array(LOGITS[0]), create_array([0, label, 1], "int32")
    if framework in ("jax", "mxnet"):
        actual, _ = read_array(stable.cross_entropy(*arguments))
        assert np.isnan(actual).tolist() == [False, True, False]
    else:
        with pytest.raises(Exception, match=f"{label} is (out of|not in)"):
            stable.cross_entropy(*arguments)


def test_invalid_options_raise_errors(stable, create_array):
    z, y = create_array(LOGITS), create_array(LABELS, "int32")
    with pytest.raises(ValueError, match=r"must have shape \(2, 4\), not \(2, 3\)"):
        stable.cross_entropy(z, y, axis=1)
    with pytest.raises(ValueError, match=r"weight must have shape \(4,\)"):
        stable.cross_entropy(z, y, weight=create_array([1.0, 2.0]))
    with pytest.raises(ValueError, match="not 'batchmean'"):
        stable.cross_entropy(z, y, reduction="batchmean")
    with pytest.raises(ValueError, match="label_smoothing must be from 0 to 1, not 10"):
        stable.cross_entropy(z, y, label_smoothing=10)


def test_entropy_and_divergence_at_masked_logits(stable, create_array, read_array):
    mask, lowest = -math.inf, float(np.finfo(np.float32).min)
    z_p = create_array([[0, 0, mask], [0, 0, lowest], [0, 0, mask], [0, 0, 0], [mask] * 3])
    z_q = create_array([[1, 1, mask], [1, 1, lowest], [0, 0, 0], [0, 0, mask], [0, 0, 0]])
    entropy, _ = read_array(stable.categorical_entropy(z_p))
    np.testing.assert_allclose(entropy, np.log([2, 2, 2, 3, 1]), rtol=1e-6)
    divergence, _ = read_array(stable.categorical_kl(z_p, z_q))
    np.testing.assert_allclose(divergence, [0, 0, math.log(1.5), math.inf, 0], rtol=1e-6)


def test_the_divergence_of_nearly_equal_logits_is_positive(stable, create_array, read_array):
    random = np.random.default_rng(0)
    z_p = np.round(random.normal(size=(50, 100)) * 2**20) / 2**20
    change = random.integers(-4, 5, z_p.shape) / 2**20
    p = scipy.special.softmax(z_p, -1)
    variance = (p * change**2).sum(-1) - (p * change).sum(-1) ** 2
    actual, _ = read_array(stable.categorical_kl(create_array(z_p), create_array(z_p + change)))
    np.testing.assert_allclose(actual, variance / 2, rtol=1e-3)
