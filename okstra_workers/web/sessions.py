"""Sessions that any server can check, with nothing stored.

The cookie holds the token itself, sealed with a key that comes from the token's digest. The cookie alone
gives neither the token nor a later expiry, and the digest alone cannot make a cookie, which needs the token.
"""

import hmac
import secrets
from base64 import urlsafe_b64encode
from dataclasses import dataclass

from cryptography.fernet import Fernet, InvalidToken

from okstra_workers.service.tokens import Authenticator, Identity

SESSION_SECONDS = 12 * 3600
_VERSION = "v1"


@dataclass(frozen=True)
class Session:
    identity: Identity
    form_key: str
    """Every form sends it back, and no other site can read it."""

    def may(self, scope: str) -> bool:
        return scope in self.identity.scopes


def new_key() -> str:
    return secrets.token_urlsafe(24)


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
        form_key, token = content.decode().split(" ", 1)
    except (ValueError, InvalidToken):
        return None
    identity = tokens.identify(token)
    return Session(identity, form_key) if identity and identity.name == named.name else None
