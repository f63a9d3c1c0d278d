"""Sessions that any server can check, with nothing stored.

The cookie holds the token itself, sealed with a key that comes from the token's digest. The cookie alone
gives neither the token nor a later expiry, and the digest alone cannot make a cookie, which needs the token.
"""

import hmac
import secrets
from base64 import urlsafe_b64encode
from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.fernet import Fernet, InvalidToken

from okstra_workers.service.tokens import Authenticator, Identity

SESSION_SECONDS = 12 * 3600
_VERSION = "v1"


@dataclass(frozen=True)
class Session:
    identity: Identity
    form_key: str
    """Every form sends it back, and no other site can read it. It also tells which token it was made for."""

    def may(self, scope: str) -> bool:
        return scope in self.identity.scopes

    @property
    def home(self) -> str:
        return "/submit" if self.may("submit") and not self.may("read") else "/"


def new_key() -> str:
    return secrets.token_urlsafe(24)


def signature(identity: Identity, text: str) -> str:
    return hmac.new(identity.digest.encode(), f"okstra dashboard text {text}".encode(), "sha256").hexdigest()[
        :32
    ]


def is_same(given: str, wanted: str) -> bool:
    return bool(wanted) and hmac.compare_digest(given.encode(), wanted.encode())


def _form_key(identity: Identity, nonce: str) -> str:
    return f"{nonce}.{signature(identity, nonce)}"


def issuer_of(form_key: str, identities: Iterable[Identity]) -> Identity | None:
    """Whose form it was, however long ago. That shows that its sender is no stranger, and permits nothing."""
    nonce = form_key.partition(".")[0]
    return next((each for each in identities if is_same(form_key, _form_key(each, nonce))), None)


def _cipher(identity: Identity) -> Fernet:
    key = hmac.digest(identity.digest.encode(), b"okstra dashboard session", "sha256")
    return Fernet(urlsafe_b64encode(key))


def seal(identity: Identity, token: str) -> str:
    sealed = _cipher(identity).encrypt(f"{new_key()} {token}".encode()).decode()
    return f"{_VERSION}.{identity.name.encode().hex()}.{sealed.rstrip('=')}"


def unseal(cookie: str, tokens: Authenticator) -> Session | None:
    try:
        version, name, sealed = cookie.split(".")
        named = tokens.by_name(bytes.fromhex(name).decode())
        if version != _VERSION or named is None:
            return None
        content = _cipher(named).decrypt(sealed + "=" * (-len(sealed) % 4), SESSION_SECONDS)
        nonce, token = content.decode().split(" ", 1)
    except (ValueError, InvalidToken):
        return None
    identity = tokens.identify(token)
    return Session(identity, _form_key(identity, nonce)) if identity and identity.name == named.name else None
