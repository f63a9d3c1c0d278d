"""The GitHub adapter on the stand-in, which checks each request and reply against GitHub's description."""

import time
from contextlib import ExitStack, closing
from types import SimpleNamespace

import httpx
import pytest

from okstra_workers.forges.github import GitHub, api_of
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.model.forge import LOOK_AGAIN, UNREADABLE, LineComment, is_news
from tests.support.github_api import Answer, error
from tests.support.github_schemas import check_reply, filled, operation
from tests.support.github_standin import GitHubStandIn


@pytest.fixture
def clock():
    """Far from ours, as a server's may be."""
    return SimpleNamespace(now=int(time.time()) - 100_000)


@pytest.fixture
def github(tmp_path, clock):
    with GitHubStandIn(tmp_path / "github", lambda: clock.now) as github:
        yield github


@pytest.fixture
def repo(github):
    repo = github.repository({"a.txt": "one\n"})
    repo.push({"a.txt": "two\n", "b.txt": "new\n"}, "work/fix")
    return repo


@pytest.fixture
def adapter(github, repo):
    with ExitStack() as stack:
        yield lambda token=github.token, name=repo.name: stack.enter_context(
            closing(GitHub(github.url, name, token))
        )


@pytest.fixture
def forge(adapter):
    return adapter()


@pytest.fixture
def number(repo):
    return repo.open("work/fix")


class Watcher:
    """Makes each look with a new adapter, as different workers do."""

    def __init__(self, adapter, number):
        self.adapter, self.number, self.marks = adapter, number, {}
        assert self.sees_news()
        self.sees_news()

    def sees_news(self):
        before = self.marks
        self.marks = self.adapter().news(self.number, before) or before
        return is_news(before, self.marks)


@pytest.fixture
def watcher(adapter, number):
    return Watcher(adapter, number)


def states(forge, repo):
    return sorted((check.name, check.state) for check in forge.checks(repo.tip("work/fix")))


@pytest.mark.parametrize(
    ("url", "rest", "graphql"),
    [
        ("https://github.com/", "https://api.github.com", "https://api.github.com/graphql"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql"),
        ("https://git.test:8443", "https://git.test:8443/api/v3", "https://git.test:8443/api/graphql"),
        ("https://notghe.com", "https://notghe.com/api/v3", "https://notghe.com/api/graphql"),
    ],
)
def test_each_kind_of_github_has_its_api(url, rest, graphql):
    assert api_of(url) == (rest, graphql)


@pytest.mark.parametrize(
    ("name", "query", "body"),
    [
        ("pulls.list", {"branch": "x"}, None),
        ("pulls.list", {"state": "merged"}, None),
        ("pulls.create", {}, {"head": "x"}),
        ("pulls.create", {}, {"head": "x", "base": "y", "wip": True}),
        ("pulls.create", {}, {"head": "x", "base": "y", "draft": "true"}),
    ],
)
def test_the_description_rejects_a_wrong_request(name, query, body):
    with pytest.raises((AssertionError, ValueError)):
        operation(name).check_request({"owner": "a", "repo": "b"}, query, body)


@pytest.mark.parametrize("wrong", [{"conflicts": True}, {"mergeable": "yes"}, {"state": "merged"}])
def test_the_description_rejects_a_wrong_reply(wrong):
    described = operation("pulls.get").check_request(
        {"owner": "a", "repo": "b", "pull_number": "1"}, {}, None
    )
    check_reply(described, 200, filled("PullRequest"))
    with pytest.raises((AssertionError, ValueError)):
        check_reply(described, 200, filled("PullRequest", **wrong))


def test_a_repository_that_takes_no_delivery_is_refused_with_the_cause(github, repo, adapter, forge):
    assert forge.facts(to_push=True).default_branch == "main"
    with pytest.raises(DeliveryRefused, match=r"does not accept the token .*Bad credentials.*make a new one"):
        adapter("expired-token").facts(to_push=True)
    with pytest.raises(DeliveryRefused, match="may reach acme/other"):
        adapter(name="acme/other").facts(to_push=True)
    repo.roles["bot"] = "read"
    assert forge.facts(to_push=False)
    with pytest.raises(DeliveryRefused, match="may not push to acme/repo1"):
        forge.facts(to_push=True)
    repo.archive()
    with pytest.raises(DeliveryRefused, match="is archived"):
        forge.facts(to_push=False)


def test_an_actions_token_delivers_though_it_is_shown_no_rights(github, adapter):
    forge = adapter(github.action_token().value)
    assert forge.facts(to_push=True)
    github.plan(
        "pulls.create", error(403, "GitHub Actions is not permitted to create or approve pull requests.")
    )
    with pytest.raises(DeliveryRefused, match="Settings > Actions > General"):
        forge.open("work/fix", "main", "Fix", "", draft=False)
    assert forge.open("work/fix", "main", "Fix", "", draft=False).number == 1


def test_a_branch_has_one_request(repo, forge):
    repo.open("work/fix", fork="stranger")
    repo.push({}, "release")
    assert forge.find("work/fix") is None
    opened = forge.open("work/fix", "main", "é" * 300, "x" * forge.longest_text, draft=False)
    assert (opened.number, opened.state, opened.head) == (2, "open", repo.tip("work/fix"))
    assert forge.open("work/fix", "release", "Again", "", draft=False).number == 2
    repo.merge(2)
    assert forge.find("work/fix").state == forge.pull_request(2).state == "merged"
    with pytest.raises(DeliveryRefused, match="No commits between"):
        forge.open("work/fix", "main", "Again", "", draft=False)
    with pytest.raises(DeliveryRefused, match="base is invalid"):
        forge.open("work/fix", "gone", "Again", "", draft=False)


@pytest.mark.parametrize("status", [502, 422])
def test_a_request_that_was_made_behind_an_error_is_found(github, repo, forge, status):
    github.plan(
        "pulls.create", lambda _: repo.open("work/fix") and error(status, "A pull request already exists")
    )
    if status == 502:
        with pytest.raises(ForgeAway):
            forge.open("work/fix", "main", "Fix", "", draft=False)
    assert forge.open("work/fix", "main", "Fix", "", draft=False).number == 1
    assert len(repo.pulls()) == 1


@pytest.mark.parametrize("has_drafts", [True, False])
def test_a_draft_is_turned_on_and_off_whatever_the_plan(repo, forge, has_drafts):
    repo.has_drafts = has_drafts
    as_draft = (True, "Fix") if has_drafts else (False, "[Draft] Fix")
    request = forge.open("work/fix", "main", "Fix", "first", draft=True)
    pull = repo.requests[1]
    assert (request.draft, request.title, (pull.draft, pull.title)) == (True, "Fix", as_draft)
    forge.edit(request, body="second", draft=False)
    assert (pull.draft, pull.title, pull.body) == (False, "Fix", "second")
    for _ in range(2):
        forge.edit(request, body="third", draft=True)
        assert (pull.draft, pull.title) == as_draft


def test_an_error_of_graphql_is_not_taken_for_success(github, forge):
    request = forge.open("work/fix", "main", "Fix", "", draft=True)
    for message, kind in (("API rate limit exceeded", ForgeAway), ("Not accessible", DeliveryRefused)):
        github.plan("graphql", Answer(200, {"errors": [{"message": message}]}))
        with pytest.raises(kind, match=message):
            forge.edit(request, body="", draft=False)


def test_a_renamed_repository_is_followed_and_stays_free_to_watch(github, repo, adapter, forge):
    repo.rename("elsewhere/new")
    request = forge.open("work/fix", "main", "Fix", "", draft=False)
    assert "elsewhere/new" in request.url
    assert forge.find("work/fix").number == request.number
    watcher = Watcher(adapter, request.number)
    counted = github.counted()
    assert not watcher.sees_news()
    assert github.counted() == counted


def test_comments_of_every_kind_come_in_order(repo, forge, number, clock):
    pending = repo.review(number, "mine", [("a.txt", 1, "drafted")], state="PENDING", by="bot")
    repo.review(number, "withdrawn", state="DISMISSED")
    for act in (
        lambda: repo.review(number, "", [("a.txt", 1, "on a line")]),
        lambda: repo.comment(number, "from a bot", by="ci[bot]"),
        lambda: repo.review(number, "not yet", state="CHANGES_REQUESTED"),
        lambda: repo.comment(number, "from nobody", by=None),
    ):
        clock.now += 1
        act()
    line, bot, review, ghost = forge.comments(number)
    assert (line.kind, line.path, line.line, line.author) == ("line", "a.txt", 1, "owner")
    assert (bot.is_bot, review.verdict, ghost.author) == (True, "asks_changes", "ghost")
    clock.now += 1
    repo.submit(pending)
    assert [comment.body for comment in forge.comments(number)[4:]] == ["mine", "drafted"]


def test_a_reply_goes_below_its_thread_or_else_into_the_conversation(repo, forge, number):
    repo.review(number, "", [("a.txt", 1, "why?")])
    forge.reply(number, "because", forge.comments(number)[0])
    forge.reply(number, "also", forge.comments(number)[-1])
    thread = forge.comments(number)
    assert [(c.body, c.thread) for c in thread] == [
        (t, thread[0].thread) for t in ("why?", "because", "also")
    ]
    repo.review(number, state="PENDING", by="bot")
    forge.reply(number, "while reviewing", thread[0])
    repo.requests[number].lines.clear()
    forge.reply(number, "after its deletion", thread[0])
    assert [said["body"] for said in repo.comments(number)] == ["while reviewing", "after its deletion"]


def test_only_write_access_counts(repo, forge):
    repo.roles |= {role: role for role in ("admin", "maintain", "write", "triage", "read")}
    logins = ("admin", "maintain", "write", "triage", "read", "stranger", "ghost", "ci[bot]")
    assert [login for login in logins if forge.may_write(login)] == ["admin", "maintain", "write"]
    repo.roles["bot"] = "read"
    assert not forge.may_write("admin")


def test_a_token_knows_its_own_user(github, adapter, forge):
    logins = ("Bot", "owner", "github-actions[bot]")
    assert list(filter(forge.is_me, logins)) == ["Bot"]
    assert list(filter(adapter(github.action_token().value).is_me, logins)) == ["github-actions[bot]"]


def test_a_review_is_posted_on_its_lines(repo, forge, number):
    head = repo.tip("work/fix")
    url = forge.review(number, head, "One finding", [LineComment(path="b.txt", line=1, body="Here")])
    assert [review["html_url"] for review in repo.reviews(number)] == [url]
    assert [(line["path"], line["line"]) for line in repo.line_comments(number)] == [("b.txt", 1)]
    with pytest.raises(DeliveryRefused, match="Line could not be resolved"):
        forge.review(number, head, "Far", [LineComment(path="b.txt", line=9, body="Here")])
    repo.review(number, state="PENDING", by="bot")
    with pytest.raises(DeliveryRefused, match="Submit or discard yours"):
        forge.review(number, head, "Again", [])


def test_a_diff_that_is_too_large_is_put_together_from_its_files(repo, forge, number):
    whole = [line for line in forge.diff(number).splitlines() if not line.startswith(("index", "new file"))]
    repo.longest_diff = 1
    assert forge.diff(number).splitlines() == whole


def test_check_runs_and_statuses_both_count(repo, forge):
    assert states(forge, repo) == []
    for conclusion in ("success", "neutral", "skipped", "cancelled", "action_required", None):
        repo.check_run("work/fix", conclusion, conclusion or "running")
    repo.status("work/fix", "failure", "old")
    repo.status("work/fix", "success", "old")
    passed = dict.fromkeys(("success", "neutral", "skipped", "old"), "passed") | {"running": "pending"}
    assert dict(states(forge, repo)) == passed | {"cancelled": "pending", "action_required": "pending"}
    repo.check_run("work/fix", "timed_out", "slow")
    repo.status("work/fix", "error", "broken")
    assert dict(states(forge, repo)) == passed | {"slow": "failed", "broken": "failed"}


@pytest.mark.parametrize("without", [(), ("checks",)])
def test_a_rerun_replaces_a_job_but_another_workflows_does_not(github, repo, adapter, without):
    forge = adapter(github.new_token(without=without).value)
    repo.check_run("work/fix", "failure")
    repo.check_run("work/fix", "success")
    assert states(forge, repo) == [("test", "passed")]
    repo.check_run("work/fix", "failure", run=repo.workflow_run("work/fix", workflow=2), log="boom")
    repo.check_run("work/fix", "success", run=repo.workflow_run("work/fix", workflow=1))
    assert states(forge, repo) == [("test", "failed"), ("test", "passed")]
    assert [forge.log(c) for c in forge.checks(repo.tip("work/fix")) if c.state == "failed"] == ["boom"]
    repo.check_run("work/fix", "success", run=repo.workflow_run("work/fix", workflow=2))
    assert states(forge, repo) == [("test", "passed")] * 2


def test_checks_that_the_token_may_not_read_are_never_green(github, repo, adapter):
    repo.status("work/fix", "success")
    forge = adapter(github.new_token(without=("checks", "actions")).value)
    _, unread = forge.checks(repo.tip("work/fix"))
    assert (unread.id, unread.state) == (UNREADABLE, "pending")
    assert "Checks or Actions" in unread.summary


def test_a_jobs_log_is_fetched_without_the_token_and_ends_at_its_error(github, repo, forge):
    lines = ["filler"] * 20_000 + [
        f"\x1b[31mFAILED\x1b[0m {github.token}",
        "##[error]Exit 1",
        "Post job cleanup.",
        "x",
    ]
    repo.check_run(
        "work/fix", "failure", log="".join(f"2026-01-01T10:00:00.1234567Z {line}\n" for line in lines)
    )
    log = forge.log(*forge.checks(repo.tip("work/fix")))
    assert log.startswith("filler\n") and log.endswith("\n##[error]Exit 1\n") and "\nFAILED " in log
    assert github.token not in log and len(log) < 100_000
    (headers,) = github.storage_headers
    assert "authorization" not in headers


@pytest.mark.parametrize("app", ["github-actions", "linter"])
def test_without_a_log_a_checks_own_words_serve(repo, forge, app):
    repo.check_run(
        "work/fix", "failure", app=app, title="1 fault", text="Details", notes=[("a.txt", 1, "Bad")]
    )
    (check,) = forge.checks(repo.tip("work/fix"))
    assert (check.summary, forge.log(check)) == ("1 fault", "Details\na.txt:1: Bad")


def test_each_change_is_news_once_and_an_idle_look_is_free(github, repo, number, watcher):
    changes = {
        "comment": lambda: repo.comment(number, "Hello"),
        "edit": lambda: repo.comments(number)[0].update(body="Changed"),
        "review": lambda: repo.review(number, "No", state="CHANGES_REQUESTED"),
        "line": lambda: repo.review(number, "", [("a.txt", 1, "Why?")]),
        "push": lambda: repo.push({"c.txt": "more\n"}, "work/fix"),
        "status": lambda: repo.status("work/fix", "pending"),
        "check": lambda: repo.check_run("work/fix", None),
        "its end": lambda: repo.check_runs[0].update(status="completed", conclusion="failure"),
        "merge": lambda: repo.merge(number),
    }
    for name, change in changes.items():
        change()
        assert watcher.sees_news(), name
        assert not watcher.sees_news(), name
        counted = github.counted()
        assert watcher.adapter().news(number, watcher.marks) is None, name
        assert github.counted() == counted, name


def test_news_on_a_later_page_is_seen(repo, forge, number, watcher):
    for n in range(100):
        repo.comment(number, str(n))
    assert watcher.sees_news()
    repo.comment(number, "100")
    assert watcher.sees_news()
    repo.comments(number)[100]["body"] = "edited"
    assert watcher.sees_news()
    assert [comment.body for comment in forge.comments(number)] == [*map(str, range(100)), "edited"]


def test_a_base_that_moves_is_news_only_with_a_conflict(repo, adapter, number, watcher):
    repo.push({"c.txt": "harmless\n"})
    assert not watcher.sees_news() and LOOK_AGAIN in watcher.marks
    assert not watcher.sees_news() and LOOK_AGAIN not in watcher.marks
    repo.push({"a.txt": "three\n"})
    assert not watcher.sees_news() and LOOK_AGAIN in watcher.marks
    forge = adapter()
    assert is_news(watcher.marks, forge.news(number, watcher.marks))
    repo.push({"c.txt": "moved again\n"})
    assert forge.pull_request(number).conflicts is True


def test_a_star_or_a_new_token_is_no_news_and_is_paid_for_once(github, repo, adapter, watcher):
    repo.stars += 1
    token = github.new_token()
    watcher.adapter = lambda: adapter(token.value)
    assert not watcher.sees_news() and not watcher.sees_news()
    assert token.used == 5


def test_a_token_that_may_not_read_check_runs_still_sees_actions_for_free(github, repo, adapter, number):
    token = github.new_token(without=("checks", "statuses"))
    watcher = Watcher(lambda: adapter(token.value), number)
    used = token.used
    assert not watcher.sees_news() and token.used == used
    repo.check_run("work/fix", "failure")
    assert watcher.sees_news()


def test_watching_spares_the_last_of_the_allowance_and_catches_up(github, repo, number, watcher, clock):
    token = github.tokens[github.token]
    token.used = 4000
    repo.push({"a.txt": "three\n"})
    assert not watcher.sees_news() and token.used == 4000
    repo.comment(number, "Hello")
    assert watcher.sees_news()
    clock.now += 3600
    watcher.sees_news()
    assert watcher.sees_news() and watcher.marks["mergeable"] == "False"


def test_a_limit_says_how_long_to_wait(github, forge, clock):
    def wait():
        with pytest.raises(ForgeAway, match="is limiting requests") as raised:
            forge.checks("0" * 40)  # where another 403 is put up with
        return raised.value.retry_after

    forge.facts(to_push=True)
    token = github.tokens[github.token]
    token.points.extend([clock.now] * 900)
    assert wait() == 60
    github.limit(200)
    assert wait() == 201
    token.used = token.hourly
    clock.now += 600
    assert wait() == 3001
    clock.now += 3001
    assert forge.facts(to_push=True)


def test_git_needs_a_token_that_may_push(github, repo):
    def status(service, token):
        auth = ("x-access-token", token)
        return httpx.get(
            f"{repo.url}/info/refs?service=git-{service}-pack", auth=auth, trust_env=False
        ).status_code

    reader = github.new_token(without=("contents",)).value
    assert [status("upload", token) for token in ("wrong", reader)] == [401, 200]
    assert [status("receive", token) for token in (reader, github.token)] == [403, 200]
