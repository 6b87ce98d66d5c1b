"""How much a run measures. Each profile's inputs contain those of the previous one."""

from dataclasses import dataclass

from cumulant.harness.core.modes import Mode
from cumulant.reference.core.names import resolve_name


@dataclass(frozen=True)
class Profile:
    """The settings that a profile name selects."""

    name: str
    dtypes: tuple[str, ...]
    order: int
    textbook_order: int
    modes: tuple[Mode, ...]
    density: int  # points drawn in a band, besides its edges and thresholds
    lengths: tuple[int, ...]  # of the vectors that are judged to every order
    long_vector_exponents: tuple[int, ...]  # a long vector has a little over 1.5 × 2^bits entries
    varies_layouts: bool  # whether layouts other than the plain one are used
    shape_variants: str  # which subjects are called with other shapes: "none", "user" or "all"
    includes_families: bool  # whether their operations are measured without being named
    drop_in_batches: str  # "none", "main" or "all" go to the drop-ins: JAX compiles each shape
    exhaustive: bool  # whether a function of one number gets every 16-bit input
    example_count: int  # that Hypothesis tries for each property and subject
    timeout: float  # seconds for one call of a subject, with its compilation


PROFILES = {
    profile.name: profile
    for profile in (
        Profile(
            name="quick",
            dtypes=("float32",),
            order=2,
            textbook_order=0,
            modes=(Mode.REVERSE,),
            density=2,
            lengths=(3,),
            long_vector_exponents=(),
            varies_layouts=False,
            shape_variants="none",
            includes_families=False,
            drop_in_batches="none",
            exhaustive=False,
            example_count=20,
            timeout=30,
        ),
        Profile(
            name="default",
            dtypes=("float32", "float64"),
            order=2,
            textbook_order=2,
            modes=(Mode.REVERSE,),
            density=12,
            lengths=(3,),
            long_vector_exponents=(4, 11, 16),
            varies_layouts=True,
            shape_variants="user",
            includes_families=True,
            drop_in_batches="main",
            exhaustive=False,
            example_count=50,
            timeout=60,
        ),
        Profile(
            name="full",
            dtypes=("float32", "float64", "float16", "bfloat16"),
            order=3,
            textbook_order=3,
            modes=tuple(Mode),
            density=24,
            lengths=(3, 4),
            long_vector_exponents=(4, 11, 16, 24),
            varies_layouts=True,
            shape_variants="all",
            includes_families=True,
            drop_in_batches="all",
            exhaustive=True,
            example_count=200,
            timeout=300,
        ),
    )
}


def find_profile(name: str) -> Profile:
    """Return the profile called `name`, or raise InputError."""
    return PROFILES[resolve_name("profile", name, PROFILES)]
