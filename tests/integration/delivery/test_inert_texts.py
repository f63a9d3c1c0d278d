"""What a real Gitea does with our texts. The same words from a person show that it would act."""

from okstra_workers.model.delivery import Order, Target
from okstra_workers.model.job import Deliver
from okstra_workers.views import pull_request
from okstra_workers.views.inert import inert
from tests.support.fleet import until
from tests.support.hostile_texts import Page, attacks, mixed
from tests.support.records import receipt


def test_a_model_s_text_notifies_nobody_and_closes_nothing(gitea):
    repo, quiet, called = gitea.repository(), gitea.person("quiet"), gitea.person("called")
    for title in ("Stays open", "Is closed", "Is closed by a commit"):
        repo.api("POST", "/issues", {"title": title})
    pieces = attacks(quiet.login, repo.name, f"{gitea.url}/{repo.name}")
    texts = [
        *pieces,
        *(f"```\n{each}\n```" for each in pieces),
        *(mixed(seed, pieces) for seed in range(150)),
    ]
    task = f"Fixes #1 for @{quiet.login} (!1)"
    run = receipt(task=task, output="\n\n".join(pieces), changed_files=[f"a @{quiet.login} fixes #1 b"])
    terms, target = Deliver(pull_request=True, closes=2), Target(url=repo.url)
    order = Order(run_id="r1", tenant="local", terms=terms, target=target, by_fleet=True, wanted=["r1"])
    title, body = pull_request.title([run], []), pull_request.body([run], order, longest=65_535)
    all_texts = "\n\n".join(map(inert, texts))

    repo.push({"a.txt": "a"}, "change", message=pull_request.commit_message(run, []))
    number = repo.open("change", title, body)
    repo.comment(number, all_texts)
    repo.review(number, all_texts, [("a.txt", 1, pull_request.answer(run, longest=65_535))])
    repo.merge(number)
    # A squash makes a commit's message of the raw text, code and all.
    repo.push({"b.txt": "b"}, message=f"{title}\n\n{body}\n\n{all_texts}")
    repo.push({"c.txt": "c"}, message="Fixes #3")
    repo.comment(number, f"Thanks, @{called.login}")

    until(lambda: all(repo.api("GET", f"/issues/{n}")["state"] == "closed" for n in (2, 3)), "the closing")
    until(lambda: gitea.api("GET", "/notifications", by=called), "the notification")
    assert gitea.api("GET", "/notifications", by=quiet) == []
    assert repo.api("GET", "/issues/1")["state"] == "open"
    assert not repo.api("GET", "/issues/1/timeline")


def test_no_mixture_of_marks_breaks_out_of_gitea_s_page(gitea):
    repo, login = gitea.repository(), gitea.owner.login
    pieces = attacks(login, repo.name, f"{gitea.url}/{repo.name}")

    def rendered(text):
        wanted = {"Text": text, "Mode": "comment", "Context": f"/{repo.name}"}
        headers = {"Authorization": f"token {gitea.token}"}
        return gitea.server.http.post("/markdown", json=wanted, headers=headers).raise_for_status().text

    assert "img" in Page(rendered("\n\n".join(pieces))).faults(login)
    for seed in range(300):
        made = inert(text := mixed(seed, pieces))
        html = rendered(f"Start\n\n{made}\n\nEnd")
        assert not Page(html).faults(login), (seed, text, made)
        assert html.rstrip().endswith(">End</p>"), (seed, text, made)
