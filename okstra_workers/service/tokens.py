"""From a bearer token to who holds it, and what they may do."""

import hashlib
import hmac
import math
import os
import re
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from okstra_workers.config.settings import Api, Settings, Token
from okstra_workers.ledger.controls import Controls
from okstra_workers.model.errors import Forbidden, InvalidInput, Problem, Unreachable
from okstra_workers.model.pins import EVERY_TENANT, Caller

SCOPES = frozenset({"submit", "read", "control", "admin"})
MADE_TOKEN_NAME = "admin"
MADE_TOKEN_CACHE_SECONDS = 1


@dataclass(frozen=True)
class Identity:
    name: str
    scopes: frozenset[str]
    """With those that `admin` implies."""
    caller: Caller
    requests_per_minute: int
    digest: str = field(repr=False)
    """The token's SHA-256, in hexadecimal."""

    def require(self, scope: str) -> None:
        if scope not in self.scopes:
            raise Forbidden(f"This needs the scope '{scope}', which token '{self.name}' lacks.")


class Authenticator:
    """Knows the configured tokens or, where there is none, the one that was made."""

    def __init__(self, settings: Settings, ledger: Controls | None = None) -> None:
        self._api = settings.api
        self._ledger = None if self._api.tokens else ledger
        self._read_at = -math.inf
        self._identities = [
            _identity(name, self._api.tokens[name], digest, self._api)
            for name, digest in _digests(self._api.tokens).items()
        ]

    def identify(self, secret: str) -> Identity | None:
        digest = _sha256(secret)
        matches = [known for known in self._known() if hmac.compare_digest(known.digest, digest)]
        return matches[0] if matches and secret else None

    def by_name(self, name: str) -> Identity | None:
        return next((known for known in self._known() if known.name == name), None)

    def last_known(self) -> list[Identity]:
        """Also while the ledger does not answer. One may have been replaced since: let it do nothing."""
        with suppress(Unreachable):
            self._known()
        return self._identities

    def _known(self) -> list[Identity]:
        # Another server may replace the made token.
        if self._ledger and time.monotonic() - self._read_at > MADE_TOKEN_CACHE_SECONDS:
            digest = self._ledger.token_digest()
            made = Token(scopes=["admin"], tenant=EVERY_TENANT)
            self._identities = [_identity(MADE_TOKEN_NAME, made, digest, self._api)] if digest else []
            self._read_at = time.monotonic()
        return self._identities


def make_token(ledger: Controls, *, replace: bool = False) -> str | None:
    """A new token, or None if one was made before and stays."""
    secret = "okw_" + secrets.token_urlsafe(32)
    return secret if ledger.offer_token(_sha256(secret), replace=replace) else None


def _sha256(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _digests(tokens: Mapping[str, Token]) -> dict[str, str]:
    names: dict[str, str] = {}
    problems = []
    for name, token in tokens.items():
        secret = os.environ.get(token.token_env or "", "").strip()
        digest = token.token_sha256.lower() if token.token_sha256 else _sha256(secret)
        if not token.token_sha256 and not re.fullmatch(r"[!-~]+", secret):
            fault = "holds a space or a character outside ASCII" if secret else "is unset or empty"
            message = f"{token.token_env} {fault}; set it to a token, as from `openssl rand -hex 32`"
            problems.append(Problem(f"api.tokens.{name}.token_env", message))
        elif names.setdefault(digest, name) != name:
            problems.append(Problem(f"api.tokens.{name}", f"is the same as {names[digest]}; give it its own"))
    if problems:
        raise InvalidInput("The API's tokens cannot be used:", problems)
    return {name: digest for digest, name in names.items()}


def _identity(name: str, token: Token, digest: str, api: Api) -> Identity:
    caller = Caller(
        tenant=token.tenant or name,
        token=name,
        max_access=token.max_access,
        models=token.models or None,
        max_budget_usd=token.max_budget_usd,
        daily_usd=token.daily_usd,
        max_stored_mb=token.max_stored_mb,
        allowed_repos=api.allowed_repos,
        allowed_callbacks=api.allowed_callbacks,
        needs_gate_sandbox=not api.allow_unsandboxed_gates,
    )
    scopes = SCOPES if "admin" in token.scopes else frozenset(token.scopes)
    return Identity(name, scopes, caller, token.requests_per_minute, digest)
