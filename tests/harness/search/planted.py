"""NumPy functions with one fault each, for the command to find."""

import os
import signal
from pathlib import Path

import numpy as np

PEAK = 3.14159


def accurate_softplus(x):
    return np.logaddexp(0, x)


def softplus_with_narrow_peak(x):
    """Fails only within 5e-4 of PEAK. Elsewhere its error is tolerated, and grows towards PEAK."""
    return accurate_softplus(x) * (1 + 1e-15 * np.maximum(-np.log10(np.abs(x - PEAK) + 1e-12), 0))


def naive_softplus(x):
    return np.log(1 + np.exp(x))


def thresholded_softplus(x):
    return np.where(x > 20, x, accurate_softplus(x))


def softplus_with_two_faults(x):
    return np.where(x < -40, 0, accurate_softplus(x) * (1 + 1e-6 * ((x > 2) & (x < 2.6))))


def raise_in_range(x):
    if ((x > 100) & (x < 200)).any():
        raise ValueError("not that")
    return accurate_softplus(x)


def exit_process(x):
    os._exit(7)


def fail_at_call(x):
    """Count calls in the file `calls`, and die or interrupt at the call that `trip` names."""
    with Path("calls").open("ab") as file:
        file.write(b".")
        count = file.tell()
    if (trip := Path("trip")).exists() and count == int(trip.read_text().split()[0]):
        if "die" in trip.read_text():
            os._exit(9)
        os.kill(os.getppid(), signal.SIGINT)
    return thresholded_softplus(x)


def logaddexp_with_peak(x, y):
    """Has its largest error at |x| = 37 and |y| = 0.003, where no regime concentrates."""
    peak = np.exp(-((np.log(np.abs(x) / 37) ** 2) + np.log(np.abs(y) / 0.003) ** 2) / 8)
    return np.logaddexp(x, y) * (1 + 1e-10 * np.nan_to_num(peak))
