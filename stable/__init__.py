"""Drop-in functions that are accurate, with their derivatives, on the whole of their domains.

Import the module of your framework: `torch`, `jax`, `tensorflow`, `mxnet` or `numpy`. Each is
only an adapter to that framework; the algorithms are written once, in `core`.
"""
