import pytest

from okstra_workers.config.urls import is_allowed

PREFIXES = ["https://git.example/team/", "https://git.example/solo/app.git", "git@git.example:team"]


@pytest.mark.parametrize(
    "url",
    [
        "https://git.example/team/app.git",
        "https://GIT.example:443/team/deep/my%20app",
        "https://git.example/solo/app",
        "https://git.example/solo/app.git/",
        "git@git.example:team/app.git",
        "ssh://git@git.example:22/team/app",
    ],
)
def test_what_lies_at_or_below_a_prefix_is_allowed(url):
    assert is_allowed(url, PREFIXES)
    assert not is_allowed(url, [])


@pytest.mark.parametrize(
    "url",
    [
        "http://git.example/team/app",
        "https://git.example:8443/team/app",
        "https://git.example:0/team/app",
        "https://git.example:port/team/app",
        "https://git.example.other.example/team/app",
        "https://git.example@other.example/team/app",
        "https://git.example\\@other.example/team/app",
        "https://git.example/team-b/app",
        "https://git.example/solo/app/other",
        "https://git.example/team/../other",
        "https://git.example/team/%2e%2e/other",
        "https://git.example/team/%252e%252e/other",
        "https://git.example/team/..;/other",
        "https://git.example/team/..%00/other",
        "https://git.example/team/a%5c..%5c..%5cother",
        "https://git.example/team/app\n",
        "root@git.example:team/app",
        "git@git.example:team/app#/../../other",
        "ssh://git@git.example/team/x@[other.example]/app",
        "ssh://git@git.example/team/x%40%5Bother.example%5D/app",
        "git@git.example:team/x@[other.example]:app",
        "/team/app",
        "",
    ],
)
def test_any_other_url_is_not(url):
    assert not is_allowed(url, PREFIXES)
