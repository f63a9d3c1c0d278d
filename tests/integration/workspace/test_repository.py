import base64
import shutil
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from okstra_workers.model.errors import WorkspaceUnavailable
from okstra_workers.model.job import Workspace
from tests.support.repositories import LFS_POINTER, commit, git, write


class PrivateFiles(SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(b"worker:sesame").decode():
            super().do_GET()
            return
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="git"')
        self.end_headers()


@pytest.fixture
def host(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(PrivateFiles, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def log_in(tmp_path, host):
    settings = {
        ".gitconfig": "[credential]\nhelper = store",
        ".git-credentials": f"http://worker:sesame@{host}\n",
    }
    write(tmp_path / "home", settings)


def test_every_kind_of_ref_is_pinned_for_good(fleet, project):
    old = commit(project, {"a": "old"})
    git(project, "tag", "-a", "v1", "-m", "Release")
    git(project, "branch", "fix/it")
    new = commit(project, {"a": "new"})
    refs = {None: new, "trunk": new, "v1": old, "fix/it": old, old: old, old[:8]: old}
    pins = {ref: fleet.pin(project.as_uri(), ref) for ref in refs}
    assert {ref: pin.commit for ref, pin in pins.items()} == refs
    commit(project, {"a": "later"})
    assert fleet.files(pins["trunk"]) == {"a": "new"}
    assert fleet.files(pins["v1"]) == {"a": "old"}


def test_a_repository_of_sha256_objects(fleet, project):
    git(write(project, {}), "init", "--object-format=sha256")
    head = commit(project, {"a": "1"})
    pin = fleet.pin(project)
    assert (pin.commit, fleet.files(pin)) == (head, {"a": "1"})


def test_a_repository_follows_the_rules_of_a_folder(fleet, project):
    write(project, {"run": "x", ".env": "x", "big.bin": LFS_POINTER, "docs/a": "", "é\n": ""})
    (project / "run").chmod(0o755)
    (project / "in").symlink_to("run")
    (project / "out").symlink_to("../home")
    commit(project, {})
    pin, snapshot = fleet.pin(project, exclude=["docs"]), fleet.snapshot(project, exclude=["docs"])
    assert fleet.files(pin) == {"run": "x", "in": "-> run", "é\n": ""}
    assert (pin.digest, pin.notices) == (snapshot.digest, snapshot.notices)
    assert len(pin.notices) == 3


def test_submodules_are_fetched_or_named(fleet, project, tmp_path):
    commit(project, {"a": ""})
    for name in ("lib", "lost one"):
        commit(tmp_path / name, {"code": "pinned"})
        git(project, "submodule", "add", f"../{name}", f"vendor/{name}")
    commit(project, {})
    commit(tmp_path / "lib", {"code": "later"})
    (tmp_path / "lost one").rename(tmp_path / "away")
    pin = fleet.pin(project.as_uri())
    assert "could not be fetched: vendor/lost one (" in pin.notices[0]
    (tmp_path / "away").rename(tmp_path / "lost one")
    files = fleet.files(pin)
    assert set(files) == {".gitmodules", "a", "vendor/lib/code"}
    assert files["vendor/lib/code"] == "pinned"
    shutil.rmtree(tmp_path / "lib")
    with pytest.raises(WorkspaceUnavailable, match="vendor/lib"), fleet.worker("third").checkout(pin):
        pass


def test_the_workers_credentials_are_used_and_never_reach_the_checkout(fleet, project, tmp_path, host):
    commit(project, {"a": "1"})
    git(project, "update-server-info")
    with pytest.raises(WorkspaceUnavailable, match=r"prompts disabled.*git ls-remote"):
        fleet.pin(f"http://{host}/project/.git")
    log_in(tmp_path, host)
    assert fleet.files(fleet.pin(f"http://{host}/project/.git")) == {"a": "1"}


def test_a_remote_repository_cannot_name_a_workers_folder(fleet, project, tmp_path, host):
    commit(tmp_path / "local", {"private": ""})
    commit(project, {"a": ""})
    git(project, "submodule", "add", tmp_path / "local", "lib")
    commit(project, {})
    git(project, "update-server-info")
    log_in(tmp_path, host)
    pin = fleet.pin(f"http://{host}/project/.git")
    assert set(fleet.files(pin)) == {".gitmodules", "a"}
    assert "'file' not allowed" in pin.notices[0]


@pytest.mark.parametrize("credentials", ["me:hunter2", "hunter2", "me:it's-hunter2"])
def test_credentials_are_masked(fleet, host, credentials):
    with pytest.raises(WorkspaceUnavailable, match=host) as caught:
        fleet.pin(f"http://{credentials}@{host}/project")
    assert "hunter2" not in str(caught.value)


def test_a_silent_server_times_out(fleet, monkeypatch):
    monkeypatch.setattr("okstra_workers.workspace.git.TIMEOUT_SECONDS", 1)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(WorkspaceUnavailable, match="in 1 s"),
    ):
        fleet.pin(f"git://127.0.0.1:{silent.getsockname()[1]}/project")


@pytest.mark.parametrize(
    ("repo", "ref", "message"),
    [
        ("project", "nope", "couldn't find remote ref"),
        ("project", "abcdef12", "no branch, tag or single commit"),
        ("project", "a" * 40, "no branch, tag or single commit"),
        ("project", "--upload-pack=touch ran", "not the name of a branch"),
        ("project", "trunk:other", "not the name of a branch"),
        ("missing", None, "does not appear to be a git repository"),
        ("--upload-pack=touch ran", None, "not a git URL"),
        ("ext::touch ran", None, "not allowed"),
    ],
)
def test_a_wrong_repository_or_ref_is_explained(fleet, project, tmp_path, monkeypatch, repo, ref, message):
    commit(project, {"a": ""})
    write(tmp_path / "home", {".gitconfig": "[protocol]\nallow = always"})
    monkeypatch.chdir(tmp_path)
    with pytest.raises(WorkspaceUnavailable, match=message):
        fleet.pin(repo, ref)
    assert not (tmp_path / "ran").exists()


def test_a_repository_over_the_limit_is_refused(fleet, project):
    commit(project, {"data/rows": bytes(200_000)})
    with pytest.raises(WorkspaceUnavailable, match=r"data/.*max_workspace_mb"):
        fleet.worker(max_mb=0.1).pin_ref(Workspace(repo=str(project)))
