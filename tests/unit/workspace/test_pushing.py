import pytest

from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.workspace.ci_files import ci_files
from okstra_workers.workspace.remote_errors import PushRaced, explained
from okstra_workers.workspace.targets import without_credentials

URL = "https://git.example/acme/certificate-denied.git"
HTTP = f"fatal: unable to access '{URL}/': "
REJECTED = f"To {URL} ! [remote rejected] 12ab -> okstra/not-found-denied "


@pytest.mark.parametrize(
    ("said", "kind", "words"),
    [
        (HTTP + "The requested URL returned error: 503", ForgeAway, "503"),
        (HTTP + "The requested URL returned error: 429", ForgeAway, "limiting"),
        (HTTP + "Could not resolve host: git.example", ForgeAway, "resolve"),
        ("git did not finish in 600 s", ForgeAway, "600"),
        ("ssh: connect to host git.example port 22: Connection refused", ForgeAway, "refused"),
        (
            "remote: Gitea: Internal Server Error " + REJECTED + "(pre-receive hook declined)",
            ForgeAway,
            "Int",
        ),
        (REJECTED + "(failure)", ForgeAway, "failure"),
        (HTTP + "The requested URL returned error: 403", DeliveryRefused, "write access"),
        (HTTP + "The requested URL returned error: 301", DeliveryRefused, "has moved"),
        ("git@git.example: Permission denied (publickey).", DeliveryRefused, "write access"),
        ("error: RPC failed; HTTP 413 curl 22 fatal: hung up unexpectedly", DeliveryRefused, "size"),
        ("remote: error: GH013: ... Push cannot contain secrets " + REJECTED, DeliveryRefused, "a secret"),
        ("remote: error: GH006: Protected branch update failed " + REJECTED, DeliveryRefused, "protects"),
        (REJECTED + "(refusing to allow an App to update workflow `a`)", DeliveryRefused, "permission"),
        ("remote: timed out? Try again later " + REJECTED + "(hook declined)", DeliveryRefused, "hook"),
        (REJECTED + "(cannot lock ref 'refs/heads/x': is at 1a but expected 2b)", PushRaced, "else"),
    ],
)
def test_gits_words_say_who_must_act(said, kind, words):
    error = explained(said, URL)
    assert (type(error), words in str(error)) == (kind, True)


def test_an_error_shows_no_credentials():
    url = "https://me:hunter2hunter2@git.example/a.git"
    assert "hunter2" not in str(explained(f"fatal: Authentication failed for '{url}'", url))


@pytest.mark.parametrize(
    ("url", "plain"),
    [
        ("https://tok@h.example/a/b.git?private_token=x", "https://h.example/a/b.git"),
        ("https://me:p@s/s@h.example:3000/a/b", "https://h.example:3000/a/b"),
        ("https://me:pa/ss@h.example/a/b", "https://h.example/a/b"),
        ("https://me:12/ss@h.example/a/b", "https://h.example/a/b"),
        ("https://h.example/@team/b", "https://h.example/@team/b"),
        ("https://h.example:3000/@team/b", "https://h.example:3000/@team/b"),
        ("ssh://git:pw@h.example:22/a/b", "ssh://git@h.example:22/a/b"),
        ("git@h.example:a/b.git", "git@h.example:a/b.git"),
    ],
)
def test_a_url_is_stored_without_credentials(url, plain):
    assert without_credentials(url) == plain


def test_ci_files_are_told_from_others():
    run = [
        ".GitHub/Workflows/ci.yml",
        ".circleci/config.yml",
        ".forgejo/workflows/a.yaml",
        ".gitea",
        ".github/actions/x/index.js",
        ".gitlab-ci.yml",
        "ci/Jenkinsfile",
        "tools/setup/action.yaml",
    ]
    others = [".github/CODEOWNERS", ".github/workflows.md", "docs/.github/workflows/a.yml", "src/action.py"]
    assert ci_files([*others, *run], {}) == run


def test_what_a_ci_file_links_to_counts():
    links = {".github": "meta", "meta/workflows/ci.yml": "../../ci/real.yml", ".gitlab-ci.yml": "lab.yml"}
    links |= {".gitea": "loop", "loop": ".gitea/deeper", "README": "docs/a.md"}
    run = ["ci/real.yml", "lab.yml", "meta/workflows/new.yml"]
    assert ci_files([*run, "meta/CODEOWNERS", "ci/other.yml", "docs/a.md"], links) == run
