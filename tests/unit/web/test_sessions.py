import hashlib
import time
from types import SimpleNamespace

from okstra_workers.web.sessions import SESSION_SECONDS, issuer_of, seal, unseal

NAME = "ci.équipe"


def server(token):
    """The tokens of a server that shares only its configuration with others."""
    identity = SimpleNamespace(name=NAME, digest=hashlib.sha256(token.encode()).hexdigest())
    return SimpleNamespace(identify={token: identity}.get, by_name={NAME: identity}.get)


def cookie_for(token, holding=None):
    return seal(server(token).identify(token), holding or token)


def test_any_server_with_the_token_takes_the_session():
    assert unseal(cookie_for("a b"), server("a b")).identity.name == NAME


def test_it_ends_when_the_token_is_replaced():
    assert unseal(cookie_for("old"), server("new")) is None


def test_it_expires(monkeypatch):
    cookie, now = cookie_for("token"), time.time()
    monkeypatch.setattr(time, "time", lambda: now + SESSION_SECONDS - 60)
    assert unseal(cookie, server("token"))
    monkeypatch.setattr(time, "time", lambda: now + SESSION_SECONDS + 60)
    assert unseal(cookie, server("token")) is None


def test_the_digest_alone_makes_no_session():
    digest = hashlib.sha256(b"token").hexdigest()
    assert unseal(cookie_for("token", holding=digest), server("token")) is None


def test_a_damaged_cookie_is_no_session():
    cookie = cookie_for("token")
    for damaged in ("", "..", "v1.ff.x", "v2" + cookie[2:], cookie[:-5], cookie + "é"):
        assert unseal(damaged, server("token")) is None


def test_a_forms_key_tells_its_token_for_as_long_as_that_stands():
    session, other = (unseal(cookie_for(token), server(token)) for token in ("one", "other"))
    assert issuer_of(session.form_key, [other.identity, session.identity]) is session.identity
    for key in (other.form_key, "x" + session.form_key, session.form_key[:-1], "", ".", "é"):
        assert issuer_of(key, [session.identity]) is None
