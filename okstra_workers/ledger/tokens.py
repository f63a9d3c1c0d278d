"""The hash of the API token that is made where none is configured."""

from okstra_workers.ledger.store import PREFIX, Store

_KEY = f"{PREFIX}api:token"


class MadeToken:
    def __init__(self, store: Store) -> None:
        self._store = store

    def digest(self) -> str | None:
        with self._store.redis() as connection:
            found = connection.get(_KEY)
        return found.decode() if found else None

    def offer(self, digest: str, *, replace: bool) -> bool:
        """Whether this digest is now the one. Of servers that start together, one wins."""
        with self._store.redis() as connection:
            connection.set(_KEY, digest, nx=not replace)
        return self.digest() == digest
