"""The ways to differentiate a function, to run it, and to lay out its input."""

import enum

from cumulant.reference.core.names import resolve_name


class Mode(enum.StrEnum):
    """A direction of differentiation, with a compiler or without."""

    REVERSE = "reverse"
    FORWARD = "forward"
    REVERSE_COMPILED = "reverse-compiled"  # torch.compile, jax.jit, tf.function
    FORWARD_COMPILED = "forward-compiled"
    REVERSE_XLA = "reverse-xla"  # tf.function(jit_compile=True)
    FORWARD_XLA = "forward-xla"

    @property
    def is_forward(self) -> bool:
        """Whether this is a forward mode."""
        return self.startswith("forward")

    @property
    def compiler(self) -> str:
        """The suffix that names the compiler, or "" for eager execution."""
        return self.partition("-")[2]

    @property
    def reverse_mode(self) -> "Mode":
        """The reverse mode with the same compiler. Order 0 is measured in only one of the two."""
        return Mode(self.replace("forward", "reverse"))


COMMON_MODES = tuple(mode for mode in Mode if mode.compiler != "xla")


def find_mode(name: str) -> Mode:
    """Return the mode called `name`, or raise InputError."""
    return Mode(resolve_name("mode", name, [mode.value for mode in Mode]))


class Layout(enum.StrEnum):
    """The arrangement in memory of the arguments or the seeds of a call."""

    PLAIN = "plain"
    FIRST_AXIS = "first-axis"  # each vector is a column, with axis=0
    STRIDED = "strided"  # every second element of a larger array
    BROADCAST = "broadcast"  # one input, repeated with stride 0
    PADDED = "padded"  # each row is a slice of a longer row
    SHARED_SEED = "seed-stride-0"  # one seed, repeated with stride 0
    STRIDED_SEED = "seed-strided"  # the seed is every second element of a larger array
