"""NumPy and SciPy."""

from cumulant.harness.bindings.binding import Binding, BindingTable

_NORMAL = "scipy.stats.Normal()"

BINDINGS: BindingTable = {
    "softplus": ["scipy.special.softplus(x)"],
    "log_sigmoid": ["scipy.special.log_expit(x)", "scipy.stats.logistic.logcdf(x)"],
    "sigmoid": ["scipy.special.expit(x)", "scipy.stats.logistic.cdf(x)"],
    "logit": ["scipy.special.logit(x)", "scipy.stats.logistic.ppf(x)"],
    "log1mexp": ["scipy.stats.expon.logcdf(-x)"],
    "ndtr": [
        "scipy.special.ndtr(x)",
        "scipy.stats.norm.cdf(x)",
        Binding(f"{_NORMAL}.cdf(x)", name=f"{_NORMAL}.cdf"),
    ],
    "log_ndtr": [
        "scipy.special.log_ndtr(x)",
        "scipy.stats.norm.logcdf(x)",
        Binding(f"{_NORMAL}.logcdf(x)", name=f"{_NORMAL}.logcdf"),
    ],
    "lgamma": ["scipy.special.gammaln(x)"],
    "digamma": ["scipy.special.digamma(x)"],
    "trigamma": ["scipy.special.polygamma(1, x)"],
    "log_beta": ["scipy.special.betaln(a, b)"],
    "xlogy": ["scipy.special.xlogy(x, y)"],
    "xlog1py": ["scipy.special.xlog1py(x, y)"],
    "logaddexp": ["np.logaddexp(x, y)"],
    "logsumexp": ["scipy.special.logsumexp(z, axis=axis)", "np.logaddexp.reduce(z, axis=axis)"],
    "softmax": ["scipy.special.softmax(z, axis=axis)"],
    "log_softmax": ["scipy.special.log_softmax(z, axis=axis)"],
    "weighted_logsumexp": ["scipy.special.logsumexp(z, axis=axis, b=w)"],
}
