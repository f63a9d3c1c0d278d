import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from okstra_workers.model.errors import WorkspaceUnavailable
from okstra_workers.model.job import Workspace
from tests.support.repositories import commit, git


class Repositories(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        if self.server.moved and self.path.startswith("/team/"):
            self.send_response(302)
            self.send_header("Location", self.path.replace("/team/", "/other/"))
            self.end_headers()
        else:
            super().do_GET()


@pytest.fixture
def host(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Repositories, directory=tmp_path)) as server:
        server.asked, server.moved, server.url = [], False, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def pin(fleet, host):
    return fleet.worker("pinning").pin_ref(Workspace(repo=f"{host.url}/team/app/.git"), [f"{host.url}/team"])


def test_a_submodule_outside_the_list_is_never_asked_for(fleet, host, tmp_path):
    app, modules = tmp_path / "team/app", ""
    commit(app, {"a": "a"})
    for name, owner in {"inside": "team", "outside": "other"}.items():
        head = commit(tmp_path / owner / name, {"lib": name})
        git(tmp_path / owner / name, "update-server-info")
        git(app, "update-index", "--add", "--cacheinfo", f"160000,{head},{name}")
        modules += f'[submodule "{name}"]\npath = {name}\nurl = ../../../{owner}/{name}/.git\n'
    (app / ".gitmodules").write_text(modules)
    git(app, "add", ".gitmodules")
    git(app, "commit", "-m", "Add submodules")
    git(app, "update-server-info")
    pinned = pin(fleet, host)
    assert set(fleet.files(pinned)) == {"a", ".gitmodules", "inside/lib"}
    assert "not in api.allowed_repos: outside" in pinned.notices[0]
    assert not [path for path in host.asked if not path.startswith("/team/")]


def test_no_redirect_is_followed_when_pinning_or_later(fleet, host, tmp_path):
    commit(tmp_path / "team/app", {"a": "a"})
    git(tmp_path / "team/app", "update-server-info")
    pinned = pin(fleet, host)
    (tmp_path / "team").rename(tmp_path / "other")
    host.moved = True
    for fetch in (partial(pin, fleet, host), partial(fleet.files, pinned)):
        with pytest.raises(WorkspaceUnavailable, match="follows no redirect"):
            fetch()
    assert not [path for path in host.asked if not path.startswith("/team/")]
    assert fleet.pin(pinned.repo).digest == pinned.digest
