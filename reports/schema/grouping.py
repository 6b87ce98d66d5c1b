"""Groups records by a key."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

ItemT = TypeVar("ItemT")
KeyT = TypeVar("KeyT", bound=Hashable)


def group_by(items: Iterable[ItemT], get_key: Callable[[ItemT], KeyT]) -> dict[KeyT, list[ItemT]]:
    """Return the lists of `items` that share `get_key(item)`, in order of first occurrence."""
    groups: dict[KeyT, list[ItemT]] = {}
    for item in items:
        groups.setdefault(get_key(item), []).append(item)
    return groups
