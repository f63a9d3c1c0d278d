"""A large run's records, parsed whenever they are used. Parsed, each takes ten times the room."""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import TypeVar

from okstra_workers.model.step import Outcome
from okstra_workers.rules.step import Node, Step

Record = TypeVar("Record")

_RECENT = 16


class Unparsed(Mapping[str, Record]):
    def __init__(self, stored: Mapping[str, bytes], parse: Callable[[bytes], Record]) -> None:
        self._stored, self._parse = stored, lru_cache(_RECENT)(parse)

    def __getitem__(self, name: str) -> Record:
        return self._parse(self._stored[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)


class UnparsedNode(Node):
    _records: tuple[Mapping[str, Step], Mapping[str, Outcome]]

    def __init__(
        self, step_id: str, started: bool, records: tuple[Mapping[str, Step], Mapping[str, Outcome]]
    ) -> None:
        for name, value in {"step_id": step_id, "started": started, "_records": records}.items():
            object.__setattr__(self, name, value)  # a node is frozen

    @property
    def step(self) -> Step:
        return self._records[0][self.step_id]

    @property
    def outcome(self) -> Outcome | None:
        return self._records[1].get(self.step_id)
