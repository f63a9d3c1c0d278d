"""A forge's token as git and `doctor` use it, on a real Gitea."""

import json
import os
import subprocess

import pytest

from okstra_workers.config.masking import basic_credentials, masked_work
from okstra_workers.config.settings import Settings
from okstra_workers.diagnostics.doctor.forges import forge_findings
from okstra_workers.forges.access import reach
from okstra_workers.model.errors import DeliveryRefused
from tests.support.commands import User
from tests.support.fleet import until
from tests.support.gitea import TOKEN_VARIABLE
from tests.support.github_standin import GitHubStandIn
from tests.support.ports import free_port


@pytest.fixture
def gitea(gitea, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, gitea.token)
    return gitea


def test_ghs_login_is_the_last_resort_and_only_for_its_own_user(tmp_path, monkeypatch):
    def found(own=True):
        return reach(Settings(), "git@github.com:acme/shop", "local", own=own)  # It makes no request.

    for name, value in {"PATH": tmp_path, "HOME": tmp_path, "GH_TOKEN": "", "GITHUB_TOKEN": ""}.items():
        monkeypatch.setenv(name, str(value))
    with pytest.raises(DeliveryRefused, match="gh auth login"):
        found()
    (gh := tmp_path / "gh").write_text("#!/bin/sh\necho no-login; exit 1\n")
    gh.chmod(0o755)
    with pytest.raises(DeliveryRefused, match="gh auth login"):
        found()
    gh.write_text('#!/bin/sh\n[ "$*" = "auth token --hostname github.com" ] && echo dummy-of-gh-89\n')
    assert f"Authorization: Basic {basic_credentials('dummy-of-gh-89')}" in found().git_environment.values()
    assert masked_work("dummy-of-gh-89") == "***"
    with pytest.raises(DeliveryRefused, match="may not deliver"):
        found(own=False)


def test_git_uses_the_token_for_that_url_alone_whatever_the_user_has_set(gitea, tmp_path, monkeypatch):
    def git(*args):
        command, environment = ["git", "-C", clone, *args], users | found.git_environment
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    repo, other = gitea.repository(private=True), gitea.repository({}, private=True)
    clone, asked = repo.clone(tmp_path / "clone"), tmp_path / "asked"
    (helper := tmp_path / "helper").write_text(f"#!/bin/sh\ntouch {asked}\n")
    helper.chmod(0o755)
    (tmp_path / ".gitconfig").write_text(
        f'[url "{tmp_path}/nowhere/"]\ninsteadOf = {repo.url[:-4]}\npushInsteadOf = {gitea.url}/\n'
        f'[http "{gitea.url}/"]\nextraHeader = Authorization: Bearer stale\nfollowRedirects = true\n'
        f'[credential "{gitea.url}"]\nhelper = {helper}\n[core]\naskPass = {helper}\n'
    )
    for name, value in {"COUNT": "1", "KEY_0": "user.note", "VALUE_0": "kept"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    users = {
        "PATH": os.defpath,
        "HOME": str(tmp_path),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_TERMINAL_PROMPT": "0",
    }
    found = reach(Settings(forges=gitea.forges()), f"git@127.0.0.1:{repo.name}", "local", own=False)

    assert git("push", found.url, "HEAD:refs/heads/new").returncode == 0
    assert "refs/heads/new" in git("ls-remote", found.url).stdout
    assert git("config", "user.note").stdout == "kept\n"
    assert "could not read Username" in git("ls-remote", other.url).stderr
    repo.api("PATCH", "", {"name": "renamed"})
    assert "returned error: 30" in git("ls-remote", found.url).stderr
    assert not asked.exists()


def test_doctor_tries_each_forge(gitea, monkeypatch):
    def findings(**more):
        found = list(forge_findings(Settings(forges=gitea.forges(**more))))
        assert gitea.token not in str(found)
        return " | ".join(f"{each.status}: {each.message} {each.remedy}" for each in found)

    good, closed = gitea.repository({}), gitea.repository({}, bot="read")
    accepted, refused = findings(repos=[good.name, closed.name]).split(" | ")
    assert accepted.startswith(f"ok: {gitea.url} accepts the token in FORGE_TOKEN")
    assert refused.startswith(f"warning: No pull request can be opened in {closed.name}")
    assert "`url` and `kind` in forges.work" in findings(kind="github")
    assert "Deliveries would wait" in findings(url=f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv(TOKEN_VARIABLE, "0" * 40)
    assert findings().startswith("problem: ")
    monkeypatch.delenv(TOKEN_VARIABLE)
    assert "FORGE_TOKEN is empty or not set" in findings()


def test_the_doctor_command_tries_a_token_for_github(tmp_path):
    user = User(tmp_path)
    with GitHubStandIn(tmp_path / "github") as github:
        user.configure(forges=github.forges())
        for token, status in ((github.action_token().value, "ok"), ("dummy-expired", "problem")):
            checks = json.loads(user.command("doctor", "--json", FORGE_TOKEN=token).stdout)["checks"]
            assert [each["status"] for each in checks if each["subject"] == "forge work"] == [status]


def test_a_worker_without_the_token_says_so(fleet):
    forge = {"kind": "gitea", "url": "http://127.0.0.1:1", "token_env": TOKEN_VARIABLE, "repos": ["acme/*"]}
    worker = fleet.start_worker(forges={"work": forge})
    until(lambda: "does not deliver to the forge work: FORGE_TOKEN is empty" in worker.log, "the warning")
