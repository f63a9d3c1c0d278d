"""The courier of a command, an MCP server or a client that waits. Most runs need none, so it starts late."""

import threading
from contextlib import ExitStack
from typing import Self

from okstra_workers.service.protocol import Operations


class OwnCourier:
    def __init__(self, operations: Operations, run_id: str, *, may_carry: bool = True) -> None:
        self._operations, self._run_id = operations, run_id
        self._held = ExitStack()
        self._lock = threading.Lock()
        self._carries: bool | None = None if may_carry else False

    def take_up(self) -> bool:
        """Carry the run's deliveries from now on. False through the API, which lends no leases."""
        from okstra_workers.delivery.courier import carrying
        from okstra_workers.service.direct import DirectOperations

        with self._lock:
            if self._carries is None and isinstance(operations := self._operations, DirectOperations):
                self._held.enter_context(carrying(operations, operations._settings, self._run_id))
                self._carries = True
            return bool(self._carries)

    def close(self, cause: BaseException | None = None) -> None:
        """It lets a turn that is under way end, unless an error or an interruption is the cause."""
        with self._lock:
            self._carries = False
            self._held.__exit__(type(cause) if cause else None, cause, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, cause: BaseException | None, _trace: object) -> None:
        self.close(cause)
