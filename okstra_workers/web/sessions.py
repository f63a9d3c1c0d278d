"""Sessions that any server can check, with nothing stored.

The cookie holds the token itself, sealed with a key that comes from the token's digest. The cookie alone
gives neither the token nor a later expiry, and the digest alone cannot make a cookie, which needs the token.
"""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from cryptography.fernet import Fernet, InvalidToken

from okstra_workers.model.pins import Caller

SESSION_SECONDS = 12 * 3600
_VERSION = "v1"


class Identity(Protocol):
    """Whose token it is."""

    @property
    def name(self) -> str: ...
    @property
    def scopes(self) -> Collection[str]: ...
    @property
    def caller(self) -> Caller: ...
    @property
    def requests_per_minute(self) -> int: ...
    @property
    def digest(self) -> str | bytes: ...


Lookup = Callable[[str], Identity | None]


@dataclass(frozen=True)
class Session:
    identity: Identity
    form_key: str
    """Every form sends it back, and no other site can read it."""

    def may(self, scope: str) -> bool:
        return scope in self.identity.scopes or "admin" in self.identity.scopes


def new_key() -> str:
    return secrets.token_urlsafe(24)


def _lock(identity: Identity) -> Fernet:
    digest = identity.digest.encode() if isinstance(identity.digest, str) else identity.digest
    return Fernet(urlsafe_b64encode(hmac.digest(digest, b"okstra dashboard session", "sha256")))


def seal(identity: Identity, token: str) -> str:
    sealed = _lock(identity).encrypt(f"{new_key()} {token}".encode()).decode()
    return f"{_VERSION}.{identity.name.encode().hex()}.{sealed.rstrip('=')}"


def unseal(cookie: str, identify: Lookup, by_name: Lookup) -> Session | None:
    try:
        version, name, sealed = cookie.split(".")
        named = by_name(bytes.fromhex(name).decode())
        if version != _VERSION or named is None:
            return None
        content = _lock(named).decrypt(sealed + "=" * (-len(sealed) % 4), SESSION_SECONDS)
        form_key, token = content.decode().split(" ", 1)
    except (ValueError, InvalidToken):
        return None
    identity = identify(token)
    return Session(identity, form_key) if identity and identity.name == named.name else None
