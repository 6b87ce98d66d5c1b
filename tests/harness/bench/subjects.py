"""Functions to time, with planted faults."""

import os

import numpy as np


def softplus(x):
    return np.logaddexp(x, np.float32(0))


def wrong_when_large(x):
    return softplus(x) + np.float32(x.size > 5000)


def fatal_when_large(x):
    return os._exit(9) if x.size > 5000 else softplus(x)
