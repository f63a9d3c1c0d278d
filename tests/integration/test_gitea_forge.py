"""The adapter for Gitea and Forgejo, on a real Gitea."""

from contextlib import ExitStack, closing
from datetime import UTC, datetime, timedelta

import pytest

from okstra_workers.forges import gitea as adapter
from okstra_workers.model.errors import DeliveryRefused, ForgeAway
from okstra_workers.model.forge import LineComment
from tests.support.fleet import until
from tests.support.ports import free_port
from tests.support.repositories import lines

BRANCH = "okstra/fix#1"


@pytest.fixture
def forge_for(gitea):
    """With a token that has only the scopes that the manual asks for."""
    scopes = ["write:repository", "write:issue", "read:organization", "read:user"]
    least = gitea.server.sign_in(gitea.bot.login, scopes)
    with ExitStack() as stack:
        yield lambda name, by=least: stack.enter_context(closing(adapter.Gitea(gitea.url, name, by.token)))


@pytest.fixture
def repo(gitea):
    repo = gitea.repository({"a.txt": lines()})
    repo.push({"a.txt": lines(l3="changed")}, BRANCH)
    return repo


@pytest.fixture
def forge(forge_for, repo):
    return forge_for(repo.name)


def test_a_branch_has_one_request_from_draft_to_merged(repo, forge):
    assert forge.facts(to_push=True).default_branch == "main"
    assert forge.find(BRANCH) is None
    with pytest.raises(DeliveryRefused, match="has the branches okstra/fix#1 and nowhere"):
        forge.open(BRANCH, "nowhere", "Fix", "", draft=False)

    request = forge.open(BRANCH, "main", "Fix é", "Why", draft=True)
    assert (request.title, request.draft, request.conflicts) == ("Fix é", True, False)
    assert (request.branch, request.head) == (BRANCH, repo.branches()[BRANCH])
    assert forge.open(BRANCH, "main", "Again", "", draft=False) == forge.find(BRANCH) == request
    assert "+changed" in forge.diff(request.number)

    forge.edit(request, body="Better", draft=False)
    assert [(pull["title"], pull["body"], pull["draft"]) for pull in repo.pulls()] == [
        ("Fix é", "Better", False)
    ]
    repo.merge(request.number)
    repo.gitea.git(repo.bare, "push", repo.url, f":refs/heads/{BRANCH}")
    assert forge.find(BRANCH).state == "merged"
    assert forge.news(request.number, {})
    with pytest.raises(DeliveryRefused, match="99 is the number of a pull request"):
        forge.pull_request(99)


def test_an_old_request_is_found_and_a_forks_is_not(gitea, repo, forge, monkeypatch):
    monkeypatch.setattr(adapter, "_PAGE", 1)
    first, stranger = repo.open(BRANCH), gitea.person()
    repo.api("POST", "/forks", {}, by=stranger)
    repo.open(f"{stranger.login}:{BRANCH}", by=stranger)
    assert forge.find(BRANCH).number == first
    repo.close(first)
    assert (forge.find(BRANCH).number, forge.find(BRANCH).state) == (first, "closed")
    assert forge.find("another") is None


def test_what_cannot_take_a_pull_request_is_refused_with_its_cause(gitea, forge_for):
    def refusal(name, *by, to_push=True, **more):
        with pytest.raises(DeliveryRefused) as raised:
            forge_for(name, *by).facts(to_push=to_push, **more)
        return str(raised.value)

    repo = gitea.repository(bot="read")
    assert "write access" in refusal(repo.name)
    assert forge_for(repo.name).facts(to_push=False).default_branch == "main"
    no_issues = gitea.server.sign_in(gitea.bot.login, ["write:repository"])
    assert "read:issue" in refusal(repo.name, no_issues, to_push=False)
    reads = gitea.server.sign_in(gitea.bot.login, ["read:repository", "read:issue"])
    assert "write:repository" in refusal(repo.name, reads, to_push=False)
    writable = gitea.repository({})
    assert forge_for(writable.name).facts(to_push=True, to_answer=True)
    assert "write:issue" in refusal(writable.name, no_issues, to_answer=True)
    assert "does not accept the token" in refusal(repo.name, type(no_issues)("nobody", "0" * 40))
    assert "hides it" in refusal(gitea.repository({}, private=True, bot=None).name)
    mirror = gitea.api("POST", "/repos/migrate", {"clone_addr": repo.url, "repo_name": "m", "mirror": True})
    assert "is a mirror" in refusal(mirror["full_name"], gitea.owner)
    repo.api("PATCH", "", {"has_pull_requests": False})
    assert "turned off" in refusal(repo.name)
    repo.archive()
    assert "is archived" in refusal(repo.name, to_push=False)


def test_a_forge_that_is_down_is_waited_for():
    forge = adapter.Gitea(f"http://127.0.0.1:{free_port()}", "acme/shop", "dummy-token")
    with closing(forge), pytest.raises(ForgeAway):
        forge.facts(to_push=True)


def test_checks_are_the_newest_of_each_name_on_every_page(repo, forge, monkeypatch):
    monkeypatch.setattr(adapter, "_PAGE", 2)
    head = repo.branches()[BRANCH]
    assert forge.checks(head) == []
    repo.status(head, "failure", "success")
    for state in ("success", "failure", "error", "pending", "warning", "skipped"):
        repo.status(head, state, state, f"It is {state}", "http://127.0.0.1:1/actions/runs/1/jobs/0")
    checks = {check.name: check for check in forge.checks(head)}
    assert {name: check.state for name, check in checks.items()} == {
        **dict.fromkeys(["success", "warning", "skipped"], "passed"),
        **dict.fromkeys(["failure", "error"], "failed"),
        "pending": "pending",
    }
    assert (checks["error"].summary, forge.log(checks["error"])) == ("It is error", "")


def test_a_job_of_giteas_actions_has_its_log(gitea, repo, forge, forge_for):
    def as_runner(method, body, **headers):
        url = f"{gitea.url}/api/actions/runner.v1.RunnerService/{method}"
        return gitea.server.http.post(url, json=body, headers=headers).raise_for_status().json()

    repo.api("PATCH", "", {"has_actions": True})
    jobs = "".join(f"  {name}:\n    runs-on: here\n    steps: [{{run: x}}]\n" for name in ("lint", "unit"))
    head = repo.push({".gitea/workflows/ci.yml": f"on: push\njobs:\n{jobs}"}, BRANCH)
    until(lambda: len(forge.checks(head)) == 2, "the jobs")
    token = repo.api("POST", "/actions/runners/registration-token")["token"]
    runner = as_runner("Register", {"name": "mine", "token": token, "labels": ["here"]})["runner"]
    known = {"x-runner-uuid": runner["uuid"], "x-runner-token": runner["token"]}
    for _ in range(2):
        task = as_runner("FetchTask", {}, **known)["task"]
        rows = [{"time": datetime.now(UTC).isoformat(), "content": f"{task['context']['job']} broke"}]
        as_runner("UpdateLog", {"taskId": task["id"], "rows": rows, "noMore": True}, **known)
        as_runner("UpdateTask", {"state": {"id": task["id"], "result": "RESULT_FAILURE"}}, **known)

    until(lambda: all(check.state == "failed" for check in forge.checks(head)), "the jobs' end")
    lint, unit = sorted(forge.checks(head), key=lambda check: check.name)
    assert forge.log(lint).endswith(" lint broke\n")
    assert forge.log(unit).endswith(" unit broke\n")
    assert unit.url == f"{gitea.url}/{repo.name}/actions/runs/1/jobs/1"
    repo.api("PATCH", "", {"private": True})
    assert forge_for(repo.name, gitea.owner).log(unit).endswith(" unit broke\n")
    assert forge.log(unit) == ""


def test_comments_of_every_kind_come_in_order_and_replies_join_their_thread(gitea, repo, forge, monkeypatch):
    monkeypatch.setattr(adapter, "_PAGE", 2)
    number, colleague = repo.open(BRANCH, by=gitea.bot), repo.collaborator()
    repo.comment(number, "first")
    repo.review(number, "not yet", [("a.txt", 2, "unsent")], event="PENDING")
    removed = {"path": "a.txt", "old_position": 3, "body": "removed"}
    wanted = {"event": "REQUEST_CHANGES", "body": "no"}
    wanted["comments"] = [{"path": "a.txt", "new_position": 3, "body": "added"}, removed]
    repo.api("POST", f"/pulls/{number}/reviews", wanted, by=colleague)
    repo.review(number, "yes", event="APPROVED", by=gitea.person())
    repo.comment(number, "second")
    repo.comment(number, "third")

    found = forge.comments(number)
    assert [(each.kind, each.body, each.verdict, each.line) for each in found] == [
        ("comment", "first", None, None),
        ("line", "added", None, 3),
        ("line", "removed", None, None),
        ("review", "no", "asks_changes", None),
        ("review", "yes", "approves", None),
        ("comment", "second", None, None),
        ("comment", "third", None, None),
    ]
    assert (found[1].author, found[1].path, "+changed" in found[1].hunk) == (colleague.login, "a.txt", True)
    assert len({each.id for each in found}) == len(found)

    repo.push({"a.txt": None}, BRANCH)  # The lines that were commented on are gone.
    for each in found[:3]:
        forge.reply(number, f"On {each.body}", each)
    threads = {each.body: each.thread for each in forge.comments(number)}
    assert [threads[f"On {each.body}"] for each in found[:3]] == [each.thread for each in found[:3]]
    assert len({each.thread for each in found[:3]}) == 3


def test_a_review_comes_after_what_was_said_while_it_was_written(repo, forge):
    number = repo.open(BRANCH)
    repo.begin_review(number, "a.txt", 2, "early")
    [begun] = repo.reviews(number)
    next_second = datetime.fromisoformat(begun["submitted_at"]) + timedelta(seconds=1)
    until(lambda: datetime.now(UTC) > next_second, "the next second on Gitea's clock")
    repo.comment(number, "meanwhile")
    submitted = repo.review(number, "verdict", [("a.txt", 3, "late")])

    assert (submitted["id"], submitted["submitted_at"]) == (begun["id"], begun["submitted_at"])
    assert [each.body for each in forge.comments(number)] == ["early", "meanwhile", "late", "verdict"]


def test_a_review_is_posted_but_never_publishes_its_users_pending_one(gitea, repo, forge, forge_for):
    number, head = repo.open(BRANCH), repo.branches()[BRANCH]
    url = forge.review(number, head, "Found one", [LineComment(path="a.txt", line=3, body="Here")])
    assert [(each["state"], each["html_url"]) for each in repo.reviews(number)] == [("COMMENT", url)]
    assert [(each["position"], each["body"]) for each in repo.line_comments(number)] == [(3, "Here")]

    repo.review(number, "Private", [("a.txt", 2, "Unsent")], event="PENDING", by=gitea.bot)
    with pytest.raises(DeliveryRefused, match="Submit or discard it"):
        forge.review(number, head, "More", [])
    forge.reply(number, "Done", next(each for each in forge.comments(number) if each.thread))
    forge_for(repo.name, gitea.server.admin).review(number, head, "Another's", [])
    assert {each.body for each in forge.comments(number)} == {"Here", "Found one", "Done", "Another's"}


def test_news_tells_of_each_change_once(gitea, repo, forge):
    number = repo.open(BRANCH, by=gitea.bot)
    marks = forge.news(number, {})
    assert forge.news(number, marks) is None
    for change in (
        lambda: repo.comment(number, "Hello"),
        lambda: repo.review(number, "", [("a.txt", 3, "Here")]),
        lambda: repo.review(number, event="APPROVED"),
        lambda: repo.status(BRANCH, "pending"),
        lambda: repo.status(BRANCH, "failure"),
    ):
        change()
        assert (marks := forge.news(number, marks))
        assert forge.news(number, marks) is None

    repo.push({"a.txt": lines(l3="otherwise")})
    until(lambda: forge.pull_request(number).conflicts, "the conflict")
    assert forge.news(number, marks)
    forge.edit(forge.pull_request(number), body="", draft=True)
    assert forge.pull_request(number).conflicts is None


def test_only_writers_may_write_whoever_asks(gitea, forge_for):
    repo = gitea.repository({})
    people = [gitea.owner, repo.collaborator(), repo.collaborator("read"), gitea.person()]
    logins = [*(person.login for person in people), "nobody", "..", ""]
    for forge in (forge_for(repo.name), forge_for(repo.name, gitea.owner)):
        assert [login for login in logins if forge.may_write(login)] == logins[:2]


def test_the_tokens_user_is_known_and_nobody_is_mistaken_for_it(gitea, forge_for):
    def known(*by):
        return [login for login in logins if forge_for(repo.name, *by).is_me(login)]

    repo, logins = gitea.repository({}, bot=None), [gitea.bot.login.upper(), gitea.owner.login, ""]
    assert known() == known(gitea.server.sign_in(gitea.bot.login, ["read:repository"])) == logins[:1]
    assert known(gitea.server.sign_in(gitea.owner.login, ["read:repository"])) == []


def test_an_organizations_reading_team_may_not_write(gitea, forge_for):
    def team(name, code, *members):
        units = {"repo.code": code, "repo.pulls": code, "repo.issues": "read"}
        wanted = {"name": name, "units_map": units, "includes_all_repositories": True}
        made = gitea.api("POST", f"/orgs/{org}/teams", wanted)
        for member in members:
            gitea.api("PUT", f"/teams/{made['id']}/members/{member.login}")

    org, writer, reader = f"org-{gitea.owner.login}", gitea.person(), gitea.person()
    gitea.api("POST", "/orgs", {"username": org})
    name = gitea.api("POST", f"/orgs/{org}/repos", {"name": "shop", "auto_init": True})["full_name"]
    team("writers", "write", gitea.bot, writer)
    forge, people = forge_for(name), [gitea.owner, writer, reader]
    assert forge.facts(to_push=True)
    assert [forge.may_write(person.login) for person in people] == [True, True, False]

    team("readers", "read", reader)
    assert [forge.may_write(person.login) for person in people] == [True, True, False]
    gitea.api("PUT", f"/repos/{name}/collaborators/{gitea.bot.login}", {"permission": "admin"})
    assert [forge.may_write(person.login) for person in people] == [True, True, False]
