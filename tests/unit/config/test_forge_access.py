"""Which remote gets which token. No test here makes a request."""

import base64
import os

import pytest

from okstra_workers.config.loading import parse_settings
from okstra_workers.config.masking import masked, masked_work
from okstra_workers.config.private_files import private_paths
from okstra_workers.forges.access import forge_of, offers, permits, reach, repo_of, unoffered
from okstra_workers.model.errors import DeliveryRefused, InvalidInput
from okstra_workers.workspace.withholding import is_withheld
from tests.support.fleet import toml

TOKEN, OTHER = "dummy-first-0123", "dummy-second-4567"
SITE = "https://git.example.invalid"
SHOP = f"{SITE}/acme/shop.git"
ON_GITHUB = "git@github.com:acme/shop.git"


@pytest.fixture(autouse=True)
def _own_machine(tmp_path, monkeypatch):
    for name in ("GH_TOKEN", "GITHUB_TOKEN", "GIT_CONFIG_COUNT", "UNSET"):
        monkeypatch.delenv(name, raising=False)
    for name, value in {"PATH": tmp_path, "HOME": tmp_path, "FIRST": TOKEN, "SECOND": OTHER}.items():
        monkeypatch.setenv(name, str(value))


def forge(**more):
    return {"kind": "gitea", "url": SITE, "token_env": "FIRST", "repos": ["acme/*"]} | more


def configured(*forges, **more):
    more["forges"] = {f"f{number}": each for number, each in enumerate(forges)}
    return parse_settings("".join(f"{k} = {toml(v)}\n" for k, v in more.items()), None, os.environ)


def token_of(found):
    (header,) = (value for value in found.git_environment.values() if value.startswith("Authorization"))
    return base64.b64decode(header.split()[-1]).decode().partition(":")[2]


def refusal(settings, url, tenant="local", own=False):
    with pytest.raises(DeliveryRefused) as raised:
        reach(settings, url, tenant, own=own)
    assert "dummy" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    "remote",
    [
        f"{SITE}/acme/shop",
        f"{SITE}/acme/shop.git/",
        "HTTPS://Git.Example.invalid:443/Acme/Shop.GIT",
        "http://git.example.invalid/acme/shop",
        "https://ada:dummy@git.example.invalid/acme/shop.git",
        "git@git.example.invalid:acme/shop.git",
        "git.example.invalid:/acme/shop",
        "ssh://git@git.example.invalid:2222/acme/shop.git",
    ],
)
def test_every_spelling_leads_to_the_forges_own_url(remote):
    settings = configured(forge())
    found = reach(settings, remote, "local", own=False)
    assert (found.url.lower(), token_of(found)) == (SHOP, TOKEN)
    assert permits(offers(settings), remote, "local")
    assert (forge_of(remote), repo_of(remote)) == (forge_of(SHOP), repo_of(SHOP))
    assert TOKEN not in repr(found) + repr(offers(settings))


@pytest.mark.parametrize(
    "remote",
    [
        f"{SITE}/other/shop",
        f"{SITE}/acme-too/shop",
        f"{SITE}/acme",
        f"{SITE}/acme/..",
        f"{SITE}/acme/...git",
        f"{SITE}/acme/../other/shop",
        f"{SITE}/other/../acme/shop",
        f"{SITE}/acme/%2e%2e%2fother",
        f"{SITE}/acme/shop/pulls",
        f"{SITE}/acme/shop?token=dummy",
        f"{SITE}/acme/sh\nop",
        f"{SITE}:8443/acme/shop",
        f"{SITE}:port/acme/shop",
        f"{SITE}.elsewhere.invalid/acme/shop",
        f"{SITE}@elsewhere.invalid/acme/shop",
        "https://ada:dummy@elsewhere.invalid/acme/shop",
        "https://elsewhere.invalid\\@git.example.invalid/acme/shop",
        "ext::git.example.invalid/acme/shop",
        "file://git.example.invalid/acme/shop",
        "/srv/acme/shop.git",
        "",
    ],
)
def test_a_fleet_reaches_nothing_else(remote):
    settings = configured(forge())
    assert not permits(offers(settings), remote, "local")
    assert "may not deliver" in refusal(settings, remote)


def test_remotes_that_may_differ_have_different_keys():
    remotes = [SHOP, f"{SITE}:3000/acme/shop", f"{SITE}/group/acme/shop", "/srv/shop", "/srv/shop.git"]
    assert len(set(map(repo_of, remotes))) == len(remotes)
    assert repo_of("ssh://git@ssh.github.com:443/acme/shop") == repo_of(ON_GITHUB)


def test_a_forge_may_have_a_port_a_path_and_other_ssh_names():
    settings = configured(forge(url=f"{SITE}:3000/code/api/v1/", ssh_hosts="Work"))
    for remote in (f"{SITE}:3000/code/acme/shop", "git@git.example.invalid:acme/shop", "work:acme/shop"):
        assert reach(settings, remote, "local", own=False).url == f"{SITE}:3000/code/acme/shop.git"
    for remote in (f"{SITE}:3000/acme/shop", "https://work:3000/code/acme/shop"):
        assert not permits(offers(settings), remote, "local")
    both = configured(forge(), forge(url=f"{SITE}:3000"))
    assert "its https address" in refusal(both, "git@git.example.invalid:acme/shop")


def test_each_tenant_has_its_own_repositories_and_token():
    settings = configured(
        forge(), forge(token_env="SECOND", tenants="ci", repos="acme/sho?"), forge(tenants="*", repos="all/*")
    )
    assert [token_of(reach(settings, SHOP, name, own=False)) for name in ("local", "ci")] == [TOKEN, OTHER]
    assert "`repos`" in refusal(settings, f"{SITE}/acme/vault", "ci")
    assert "`tenants`" in refusal(configured(forge()), SHOP, "ci")
    assert not permits(offers(settings), SHOP, "guest")
    assert permits(offers(settings), f"{SITE}/all/notes", "guest")


def test_no_repos_means_anywhere_for_its_user_and_nowhere_for_a_fleet():
    settings = configured(forge(repos=[]))
    assert token_of(reach(settings, SHOP, "local", own=True)) == TOKEN
    assert (offers(settings), "`repos`" in refusal(settings, SHOP)) == ([], True)
    assert "`repos`" in refusal(configured(forge()), f"{SITE}/other/shop", own=True)


def test_another_remote_is_the_users_own_and_gets_no_token():
    found = reach(configured(forge()), "git@elsewhere.invalid:acme/shop", "local", own=True)
    assert (found.url, found.forge, found.git_environment) == ("git@elsewhere.invalid:acme/shop", None, {})


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (" ", "is empty"),
        (f"token {TOKEN}", "a space"),
        (f"{TOKEN}\nX: y", "line break"),
        (f'"{TOKEN}"', "quote"),
    ],
)
def test_a_bad_token_is_named_and_its_forge_is_not_offered(monkeypatch, value, cause):
    monkeypatch.setenv("FIRST", value)
    settings = configured(forge())
    assert cause in refusal(settings, SHOP)
    assert (offers(settings), len(offers(settings, need_token=False))) == ([], 1)
    (warning,) = unoffered(settings)
    assert "forge f0: FIRST" in warning
    assert token_of(reach(configured(forge(), forge(token_env="SECOND")), SHOP, "local", own=False)) == OTHER


def test_github_needs_no_settings_on_the_submitters_machine_alone(monkeypatch):
    def token():
        found = reach(configured(), ON_GITHUB, "local", own=True)
        assert found.url == "https://github.com/acme/shop.git"
        return token_of(found)

    monkeypatch.setenv("GITHUB_TOKEN", OTHER)
    assert token() == OTHER
    monkeypatch.setenv("GH_TOKEN", f"{TOKEN}\n")
    assert token() == TOKEN
    assert "[forges.NAME]" in refusal(configured(), ON_GITHUB)
    assert "`repos`" in refusal(configured(forge(url="https://github.com", repos="a/b")), ON_GITHUB, own=True)


def test_the_token_is_masked_and_withheld_also_as_git_sends_it(tmp_path, monkeypatch):
    sent = base64.b64encode(f"x-access-token:{TOKEN}".encode())
    assert not is_withheld("trace.txt", sent)
    configured(forge())
    assert masked(f"a {TOKEN} b") == "a *** b"
    assert "***" in masked_work(sent.decode())
    assert is_withheld("notes.txt", TOKEN.encode())
    assert is_withheld("trace.txt", sent)
    (logins := tmp_path / "logins").mkdir()
    monkeypatch.setenv("GH_CONFIG_DIR", str(logins))
    assert logins in private_paths()


def test_a_token_that_a_program_has_is_not_delivered_with(monkeypatch):
    monkeypatch.setenv("GH_TOKEN", TOKEN)
    settings = configured(forge(), gates={"unit": {"command": "true", "pass_env": "GH_TOKEN"}})
    for remote in (SHOP, ON_GITHUB):
        assert "gates.unit, in GH_TOKEN" in refusal(settings, remote, own=True)


def places_at_fault(*forges, **more):
    with pytest.raises(InvalidInput) as raised:
        configured(*forges, **more)
    assert "dummy" not in str(raised.value)
    return [problem.place.split()[0] for problem in raised.value.problems]


def test_no_program_may_name_the_tokens_variable():
    program = {"command": "true", "pass_env": ["FIRST"]}
    model = {"runtime": "claude", "pass_env": "FIRST", "mcp_servers": {"notes": program}}
    assert sorted(places_at_fault(forge(), models={"m": model}, gates={"g": program})) == [
        "gates.g.pass_env",
        "models.m.mcp_servers.notes.pass_env",
        "models.m.pass_env",
    ]


@pytest.mark.parametrize(
    "fault",
    [
        {"url": "git.example.invalid"},
        {"url": "https://ada:dummy@git.example.invalid"},
        {"url": "https://github.com/acme"},
        {"url": "http://github.com"},
        {"token_env": "ghp_dummy" + "0" * 31},
        {"token_env": "$FIRST"},
        {"token_env": "OKSTRA_WORKERS_TOKEN"},
        {"repos": "acme"},
        {"repos": "acme/a,acme/b"},
        {"repos": SHOP},
        {"repos": [], "tenants": "ci"},
        {"tenants": "team-*"},
        {"ssh_hosts": "git@work:22"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_in_its_place(fault):
    assert places_at_fault(forge(**fault)) == [f"forges.f0.{next(iter(fault))}"]


def test_variables_alone_can_set_up_a_forge(monkeypatch):
    for name, value in forge(repos='["acme/*", "b/c"]').items():
        monkeypatch.setenv(f"OKSTRA_WORKERS_FORGES__WORK__{name.upper()}", value)
    assert permits(offers(configured()), f"{SITE}/b/c", "local")
