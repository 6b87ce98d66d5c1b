"""Expected values at poles and boundaries, where Arb cannot compute a ball."""

from math import inf, isinf, nan


def get_conventional_value(name, point, variables):
    """Return the conventional derivative in `variables` of `name` at `point`, or None if none."""
    match name, point:
        case "logit", [0 | 1 as p]:
            value = inf if p else -inf
        case "log1mexp", [0]:
            value = -inf
        case "lgamma" | "digamma" | "trigamma", [x] if x == -inf:
            value = nan
        case "lgamma" | "digamma" | "trigamma", [x] if x <= 0 and x % 1 == 0:
            value = nan if name == "digamma" else inf
        case "lgamma" | "digamma", [x] if x == inf and len(variables) == (name == "lgamma"):
            return inf  # grows as log x, too slowly for _estimate_limit
        case ("log_beta", [*alpha]) | ("log_multibeta", [alpha]) if 0 in alpha or inf in alpha:
            value = _get_multibeta_boundary(alpha)
        case "xlogy" | "xlog1py", [x, y]:
            return _get_xlogy_boundary(x, y, -1 if name == "xlog1py" else 0, variables)
        case "gaussian_nll", [mu, v, y] if any(map(isinf, point)):
            value = abs(mu - y) / v + v if isinf(mu) or isinf(y) else inf
        case ("logaddexp", [*z]) | ("logsumexp", [z]) if _has_no_limit(z):
            value = max(z)
        case "softmax" | "log_softmax" | "cross_entropy", [z, *_] if _has_no_limit(z):
            value = nan
        case "weighted_logsumexp", [z, w]:
            return _get_weighted_boundary(z, w, variables)
        case _:
            return None
    return nan if variables else value


def _has_no_limit(z):
    return z.count(inf) > 1 or all(logit == -inf for logit in z)


def _get_multibeta_boundary(alpha):
    if len(alpha) == 1:
        return 0
    return (inf if 0 in alpha else 0) - (inf if inf in alpha else 0)


def _get_xlogy_boundary(x, y, edge, variables):
    if y not in (edge, inf) and not isinf(x):
        return None
    if x == 0 and 0 not in variables:
        return 0  # the function is 0 for every y
    sign_of_logarithm = (y > edge + 1) - (y < edge + 1)
    return nan if variables else x * inf * sign_of_logarithm


def _get_weighted_boundary(z, w, variables):
    active_logits = [logit for logit, weight in zip(z, w, strict=True) if weight]
    if _has_no_limit(active_logits):
        return nan if variables else max(active_logits, default=-inf)
    # The function jumps as a weight leaves zero under an infinite logit.
    weights = [k - len(z) for k in variables if k >= len(z)]
    return nan if any(z[k] == inf and not w[k] for k in weights) else None
