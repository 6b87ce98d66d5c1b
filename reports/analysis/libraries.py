"""Groups results by library and release, and names each group distinctly."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cumulant.reports.schema.grouping import group_by
from cumulant.reports.schema.results import Cell, Environment, Results

_DISPLAY_NAMES = {
    "scipy": "SciPy",
    "torch": "PyTorch",
    "jax": "JAX",
    "tensorflow": "TensorFlow",
    "mxnet": "MXNet",
    "numpyro": "NumPyro",
    "tensorflow_probability": "TFP",
}
# Libraries built on a framework, by the prefix of their subjects' names.
_COMPANIONS = {"numpyro": "numpyro", "tfp": "tensorflow_probability"}


@dataclass(frozen=True, eq=False)
class LibraryRelease:
    """One library's cells in one environment."""

    index: int  # a library's are consecutive, and its newest comes last
    library: str  # with the device, unless that is the CPU
    version: str
    distinction: str  # from the other environments with this version, if there are any
    results: Results

    @property
    def name(self) -> str:
        """The library and its version, with the distinction if there is one."""
        return f"{self.library} {self.version}" + (
            f" ({self.distinction})" if self.distinction else ""
        )


def get_library(environment: Environment, subject: str = "") -> tuple[str, str]:
    """Return the name and version of the library that provides `subject` in `environment`."""
    package = _COMPANIONS.get(subject.partition(".")[0], "")
    if package not in environment.versions:
        package = next(iter(environment.versions))
    device = "" if environment.device == "cpu" else f" ({environment.device})"
    return _DISPLAY_NAMES.get(package, package) + device, environment.versions[package]


def get_library_sort_key(library: str) -> tuple[int, str]:
    """Return the sort key of the display name `library`."""
    known, name = list(_DISPLAY_NAMES.values()), library.partition(" ")[0]
    return known.index(name) if name in known else len(known), library


def get_library_releases(all_results: Sequence[Results]) -> list[LibraryRelease]:
    """Return a LibraryRelease for each library in each of `all_results`, in display order."""
    releases: defaultdict[tuple[str, str], list[Results]] = defaultdict(list)
    for results in all_results:
        for release, cells in _group_by_library(results).items():
            releases[release].append(replace(results, cells=cells))

    library_releases = list[LibraryRelease]()
    for library, version in sorted(
        releases, key=lambda key: (get_library_sort_key(key[0]), parse_version(key[1]))
    ):
        # The results with the most cells come last, and represent the release.
        group = sorted(releases[library, version], key=lambda results: len(results.cells))
        for results, distinction in zip(group, _iterate_distinctions(group), strict=True):
            library_releases.append(
                LibraryRelease(len(library_releases), library, version, distinction, results)
            )
    return library_releases


def _group_by_library(results: Results) -> dict[tuple[str, str], list[Cell]]:
    """Return the cells of `results` by the name and version of their library."""
    environment = results.environment
    names = {cell.subject for cell in results.cells}
    releases = {name: get_library(environment, name) for name in names}
    groups = group_by(results.cells, lambda cell: releases[cell.subject])
    return groups or {get_library(environment): []}


def parse_version(version: str) -> list[str | int]:
    """Return a sort key of `version`: 2.13 follows 2.7, and a release follows its candidates."""
    parts = re.split(r"(\d{1,9})", version.partition("+")[0])
    labels = ["" if part.strip(".") in ("a", "b", "rc", "dev") else part or "." for part in parts]
    return [int(part) if number % 2 else part for number, part in enumerate(labels)]


def _iterate_distinctions(group: Sequence[Results]) -> Iterator[str]:
    """Yield, for each of `group`, the fewest traits that distinguish its environment."""

    def get_traits(environment: Environment) -> list[str]:
        versions = (f"{package} {version}" for package, version in environment.versions.items())
        return [*versions, environment.cpu, environment.platform, f"seed {environment.seed}"]

    all_traits = [get_traits(results.environment) for results in group]
    shared = set.intersection(*map(set, all_traits))
    for traits in all_traits:
        # The Python version comes first, since it determines the other packages' versions.
        distinctive = sorted(
            set(traits) - shared, key=lambda trait: (not trait.startswith("python"), trait)
        )
        others = [set(other) for other in all_traits if other is not traits]
        lengths = (
            length
            for length in range(len(distinctive))
            if not any({*distinctive[:length]} <= other for other in others)
        )
        yield ", ".join(distinctive[: next(lengths, None)])
