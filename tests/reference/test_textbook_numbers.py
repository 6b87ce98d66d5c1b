"""Worked examples of exponential families, computed through the oracles to 20 digits."""

import functools

import numpy as np
import pytest
from mpmath import mp

from cumulant.reference import evaluate
from cumulant.reference.models.fitting import ObservationGroup, fit_weights
from cumulant.reference.models.links import find_gap_maxima
from cumulant.reference.models.regression import LINEAR, LOGISTIC, SOFTMAX, Dataset, ObservationRow

DIGITS = 20


def parse_decimals(text):
    """Return the numbers in `text` as mpfs; in float64, 0.1 is wrong from the 18th digit."""
    return np.array([mp.mpf(word) for word in text.split()])


def fit_one_weight(likelihood, design, size, statistic_sum):
    (weight,) = fit_weights(
        likelihood, [ObservationGroup(design, size, np.array(statistic_sum))]
    ).weights
    return weight


def compute_coin_cumulant(order):
    """Return the derivative of A of `order` at the fit to 9 heads in 13 flips."""
    return evaluate("bernoulli.log_partition", fit_coin_logit(), order=order)


@functools.cache
def fit_coin_logit():
    return fit_one_weight(LOGISTIC.likelihood, [[1]], 13, [9])


def compute_coin_loss(eta, heads, order=0):
    losses = (evaluate("bce_with_logits", eta, y, order=order) for y in (1, 0))
    return mp.fdot((heads, 13 - heads), losses)


@functools.cache
def fit_die_tilt():
    """Return the fitted tilt for two throws with mean 4.5; a face's logit is tilt × spots."""
    return fit_one_weight(
        SOFTMAX.likelihood, [[spots] for spots in range(1, 7)], 2, [0, 0, 0, 1, 1, 0]
    )


def evaluate_die(quantity, tilt):
    return evaluate(f"categorical.{quantity}_logits", [tilt * spots for spots in range(1, 7)])


def estimate_uniform_bound():
    """Return a sample's mean, fitted as a normal's, and two estimates of θ for U(0, θ)."""
    sample = parse_decimals("0.1 0.2 0.9")
    eta = fit_one_weight(LINEAR.likelihood, [[1]], len(sample), [sum(sample)])
    mean = evaluate("normal_known_variance.log_partition", eta, 1, order=1)
    return mean, 2 * mean, max(sample)


def get_logits():
    return parse_decimals("2 1 0.1 -1")


def compute_average_logit(temperature):
    return mp.fdot(evaluate("softmax", get_logits() / temperature), get_logits())


def compute_beta_deviation(a, b):
    return mp.sqrt(evaluate("beta.variance", a, b))


def compute_beta_mode(a, b):
    """Return the mode of Beta(a, b), which is the fit to a − 1 heads and b − 1 tails."""
    return evaluate("sigmoid", fit_one_weight(LOGISTIC.likelihood, [[1]], a + b - 2, [a - 1]))


def compute_variance_ratio(a, b):
    """Return Var p / (E p·(1 − E p)) under Beta(a, b), which is 1 / (a + b + 1)."""
    bernoulli_variance = evaluate("bernoulli.variance", evaluate("beta.mean", a, b))
    return evaluate("beta.variance", a, b) / bernoulli_variance


def compute_tail_probability(family, parameter):
    """Return P(x ≥ 15) for the member of `family` with `parameter`."""
    return 1 - mp.fsum(mp.exp(evaluate(f"{family}.log_prob", parameter, x)) for x in range(15))


def find_max_gap(scale):
    return max(find_gap_maxima(scale))


@functools.cache
def find_best_scale():
    """Return the scale at which the two maxima of the gap are equal, which minimizes the larger."""

    def compute_gap_difference(scale):
        near, far = find_gap_maxima(scale)
        return near.gap - far.gap

    with mp.workdps(DIGITS + 4):
        return mp.findroot(compute_gap_difference, (1.7, 1.71))


def compute_logistic_deviation():
    """Return the standard deviation of log p − log(1 − p) for a uniform p."""
    covariance = np.array(evaluate("beta.log_partition", 0, 0, order=2))
    return mp.sqrt([1, -1] @ covariance @ [1, -1])


@functools.cache
def fit_penalized_slope():
    rows = ObservationRow((0.0, 1.0, 0.0), 1.0), ObservationRow((0.0, -1.0, 0.0), 0.0)
    return LOGISTIC.fit_dataset(Dataset(rows, penalty=mp.mpf("0.1"))).weights[1]


def smooth_word_counts():
    """Return add-one estimates from 10⁶ words: one seen 5 times, 20,000 unseen, and the rest."""
    return evaluate("dirichlet.mean", [5 + 1, 20_000, (10**6 - 5) + (50_000 - 20_001)])


FIGURES = {
    "coin_mle": (
        lambda: evaluate("bernoulli.mean_logits", fit_coin_logit()),
        "0.69230769230769230769",
    ),
    "coin_logit_2dp": (fit_coin_logit, "0.81093021621632876396"),
    "coin_mean_9/13": (lambda: compute_coin_cumulant(1), "0.69230769230769230769"),
    "coin_variance_36/169": (lambda: compute_coin_cumulant(2), "0.21301775147928994083"),
    "poisson_moments": (
        lambda: [evaluate("poisson.log_partition", mp.log(4), order=k) for k in (1, 2)],
        "4.0 4.0",
    ),
    "uniform_estimates": (estimate_uniform_bound, "0.4 0.8 0.9"),
    "die_eta": (fit_die_tilt, "0.37104893808103333817"),
    "die_p": (
        lambda: evaluate_die("mean", fit_die_tilt()),
        "0.054353167826491518069 0.078771545633053519337 0.11415997722944056028 "
        "0.16544680311005333524 0.23977444042689998098 0.34749406577406108609",
    ),
    "die_entropy": (lambda: evaluate_die("entropy", fit_die_tilt()), "1.6135810981538290411"),
    "die_ratio": (
        lambda: mp.fdiv(*evaluate_die("mean", fit_die_tilt())[1::-1]),
        "1.4492539953607005944",
    ),
    "die_entropy_loss": (
        lambda: evaluate_die("entropy", 0) - evaluate_die("entropy", fit_die_tilt()),
        "0.17817837107422595967",
    ),
    "log6": (lambda: evaluate_die("entropy", 0), "1.7917594692280550008"),
    "log2": (lambda: evaluate("bernoulli.entropy", 0.5), "0.69314718055994530942"),
    "coin_nll": (lambda: compute_coin_loss(fit_coin_logit(), 9), "8.0241430064944406482"),
    "coin_entropy": (
        lambda: evaluate("bernoulli.entropy_logits", fit_coin_logit()),
        "0.61724176973034158833",
    ),
    "coin_curvature": (
        lambda: compute_coin_loss(fit_coin_logit(), 9, order=2),
        "2.7692307692307692308",
    ),
    "all_heads_nll_0": (lambda: compute_coin_loss(0, 13), "9.0109133472792890224"),
    "all_heads_nll_5": (lambda: compute_coin_loss(5, 13), "0.087299530358534892013"),
    "all_heads_nll_10": (lambda: compute_coin_loss(10, 13), "0.000590185689819240408"),
    "poisson_glm_gradient": (lambda: evaluate("poisson_nll", mp.log(3), 5, order=1), "-2.0"),
    "softmax_T1": (
        lambda: evaluate("softmax", get_logits()),
        "0.63806635114793756967 0.23473149269060455801 0.09543470311362202267 "
        "0.031767453047835849657",
    ),
    "softmax_T2": (
        lambda: evaluate("softmax", get_logits() / 2),
        "0.45118172185964162448 0.27365554740981031512 0.17449048087596190139 "
        "0.10067224985458615901",
    ),
    "average_logit": (lambda: compute_average_logit(1), "1.48864021225000605"),
    "mean_logit": (lambda: compute_average_logit(mp.inf), "0.525"),
    "sigmoid_probit_bound": (lambda: find_max_gap(mp.mpf("1.7")).gap, "0.0095614602411915404721"),
    "sigmoid_probit_argmax": (lambda: find_max_gap(mp.mpf("1.7")).x, "2.0378263629354940202"),
    "beta_10_5_mean": (lambda: evaluate("beta.mean", 10, 5), "0.66666666666666666667"),
    "beta_10_5_sd": (lambda: compute_beta_deviation(10, 5), "0.11785113019775792073"),
    "beta_10_5_mode": (lambda: compute_beta_mode(10, 5), "0.69230769230769230769"),
    "beta_10_5_log_normalizer": (
        lambda: evaluate("beta.log_partition", 9, 4),
        "-9.2113398723092662692",
    ),
    "beta_91_41_mean": (lambda: evaluate("beta.mean", 91, 41), "0.68939393939393939394"),
    "beta_91_41_sd": (lambda: compute_beta_deviation(91, 41), "0.040124799272994267421"),
    "beta_91_41_mode": (lambda: compute_beta_mode(91, 41), "0.69230769230769230769"),
    "beta_91_41_log_normalizer": (
        lambda: evaluate("beta.log_partition", 90, 40),
        "-82.534743330269304465",
    ),
    "beta_sd_ratio": (
        lambda: compute_beta_deviation(10, 5) / compute_beta_deviation(91, 41),
        "2.9371145110519431252",
    ),
    "sqrt_133_16": (
        lambda: mp.sqrt(compute_variance_ratio(10, 5) / compute_variance_ratio(91, 41)),
        "2.8831406486676989723",
    ),
    "word_mle": (
        lambda: evaluate("categorical.mean_logits", [mp.log(count) for count in (3, 0, 1)]),
        "0.75 0.0 0.25",
    ),
    "dirichlet_mean": (
        lambda: evaluate("dirichlet.mean", [4, 1, 2]),
        "0.57142857142857142857 0.14285714285714285714 0.28571428571428571429",
    ),
    "dirichlet_log_normalizer": (
        lambda: evaluate("dirichlet.log_partition", [3, 0, 1]),
        "-4.7874917427820459942",
    ),
    "ex2c_geometric_entropy": (
        lambda: evaluate("geometric.entropy", mp.mpf("0.2")),
        "2.5020121176909393977",
    ),
    "ex2c_poisson_entropy": (lambda: evaluate("poisson.entropy", 4), "2.0866726998809638434"),
    "ex2c_geometric_tail": (
        lambda: compute_tail_probability("geometric", mp.mpf("0.2")),
        "0.035184372088832",
    ),
    "ex2c_poisson_tail": (
        lambda: compute_tail_probability("poisson", 4),
        "0.000019931727482710028277",
    ),
    "ex4a_scale": (compute_logistic_deviation, "1.8137993642342178506"),
    "ex4b_scale": (find_best_scale, "1.7017449253380033123"),
    "ex4b_gap": (lambda: find_max_gap(find_best_scale()).gap, "0.0094573091763710803145"),
    "ex9b_mode": (lambda: compute_beta_mode(15, 2), "0.93333333333333333333"),
    "ex9b_mean": (lambda: evaluate("beta.mean", 15, 2), "0.88235294117647058824"),
    "ex9c_weight": (fit_penalized_slope, "2.1280345184662273203"),
    "ex9c_probability": (
        lambda: evaluate("sigmoid", fit_penalized_slope()),
        "0.89359827407668863399",
    ),
    "ex9c_prior_variance": (
        lambda: evaluate("normal.log_partition", 0, -mp.mpf("0.1") / 2, order=2)[0][0],
        "10.0",
    ),
    "ex10d_factor": (lambda: smooth_word_counts()[0] * 10**6 / 5, "1.1428571428571428571"),
    "ex10d_unseen_mass": (lambda: smooth_word_counts()[1], "0.019047619047619047619"),
}


@pytest.mark.parametrize("name", FIGURES)
def test_the_figure_is_reproduced(name):
    compute, expected = FIGURES[name]
    with mp.workdps(2 * DIGITS):
        actual = [mp.nstr(mp.mpf(value), DIGITS) for value in np.ravel(compute())]
        assert actual == [mp.nstr(value, DIGITS) for value in parse_decimals(expected)]
