"""Taking many names a few at a time."""

from collections.abc import Iterable, Iterator
from itertools import islice


def pages(names: Iterable[str], size: int) -> Iterator[list[str]]:
    rest = iter(names)
    while page := list(islice(rest, size)):
        yield page
