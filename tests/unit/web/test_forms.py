"""What is typed into the forms, and who may name a folder there."""

from types import SimpleNamespace

import pytest
from starlette.requests import Request

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Job
from okstra_workers.model.pins import Caller
from okstra_workers.service.policy import check_job
from okstra_workers.web.amounts import usd_in
from okstra_workers.web.submitting import _caller, _workspace

AMOUNTS = {
    "$5": 5,
    " 2.50 ": 2.5,
    "2,50": 2.5,
    "0,125": 0.125,
    ".5": 0.5,
    "$1,000.50": 1000.5,
    "3 usd": 3,
    " ": None,
}


@pytest.mark.parametrize("typed", AMOUNTS)
def test_an_amount_is_read_as_it_was_meant(typed):
    assert usd_in(typed) == AMOUNTS[typed]


@pytest.mark.parametrize("typed", ["0", "0,00", "-1", "nan", "inf", "1_0", "€5", "$", "1.000,5", "9" * 400])
def test_anything_else_is_refused(typed):
    with pytest.raises(InvalidInput, match="must be a number of US dollars"):
        usd_in(typed)


def test_an_amount_with_two_readings_is_refused():
    with pytest.raises(InvalidInput, match=r"could mean 1500 or 1\.5\."):
        usd_in("$1,500")


TOKEN = Caller(token="admin", allowed_repos=[], allowed_callbacks=[], needs_gate_sandbox=True)


def caller_with(cookie, printed):
    """Its request looks local, as one does that a proxy has passed on."""
    headers = [(b"host", b"127.0.0.1:8000"), (b"cookie", f"okstra_folder_key={cookie}".encode())]
    app = SimpleNamespace(state=SimpleNamespace(folder_key=printed))
    http = Request({"type": "http", "headers": headers, "client": ("127.0.0.1", 1), "app": app})
    return _caller(
        SimpleNamespace(http=http, session=SimpleNamespace(identity=SimpleNamespace(caller=TOKEN)))
    )


def test_the_key_of_up_allows_a_workspace_and_nothing_else():
    caller = caller_with("k", "k")
    assert caller == TOKEN.model_copy(update={"names_folders": True, "allowed_repos": None})
    assert not Caller.model_validate_json(caller.model_dump_json()).names_folders
    check_job(Job(task="t", workspace="/app"), caller)
    with pytest.raises(InvalidInput, match="cannot name a path"):
        check_job(Job(task="t", attachments=["/notes.txt"]), caller)


@pytest.mark.parametrize(("cookie", "printed"), [("", "k"), ("old", "k"), ("", "")])
def test_without_it_a_token_has_what_the_api_gives(cookie, printed):
    assert caller_with(cookie, printed) == TOKEN


def test_a_repository_is_a_folder_or_a_url(tmp_path, monkeypatch):
    (app := tmp_path.resolve() / "app").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    caller = caller_with("k", "k")
    assert _workspace("~/app", "", caller) == {"path": str(app)}
    assert _workspace("~/app", "v1", caller) == {"repo": app.as_uri(), "ref": "v1"}
    assert _workspace("git@example.com:a/b", "", caller) == {"repo": "git@example.com:a/b"}
    for repo, ref, cause in [
        ("~/none", "", "no folder"),
        ("/a\0", "", "no folder"),
        ("~a\0", "", "no whole path"),
        (".", "", "no whole path"),
        ("app", "", "no whole path"),
        ("~", "", "all of your home"),
        ("~/app/../..", "", "all of your home"),
        ("", "v1", "needs a repo"),
    ]:
        with pytest.raises(InvalidInput, match=cause):
            _workspace(repo, ref, caller)


def test_a_token_names_only_a_folder_that_the_server_lists():
    caller = Caller(token="ci", allowed_repos=["file:///srv/git/"])
    assert _workspace("/srv/git/app", "", caller) == {"repo": "file:///srv/git/app"}
    for repo in ("/srv/other", "/srv/git/../other", "~", "app"):
        with pytest.raises(InvalidInput, match="may not name the server's folders"):
            _workspace(repo, "", caller)
