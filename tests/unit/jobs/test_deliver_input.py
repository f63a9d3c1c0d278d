import pytest

from okstra_workers.jobs.batches import filled
from okstra_workers.jobs.reading import load_job, parse_job, parse_job_bytes
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Deliver

WRITING = "task: t\nworkspace: .\naccess: write\n"
REPOS = "task: t\naccess: write\nworkspace: {repo: 'https://forge.example/{{r}}'}\n"


def faults_of(text):
    with pytest.raises(InvalidInput) as refusal:
        parse_job_bytes(text.encode())
    return str(refusal.value)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *((word, {"pullRequest": True}) for word in ("true", "Yes", "pr", "pullRequest", "pull-request")),
        *((word, None) for word in ("false", "no", "", "null")),
        ("{pullRequest: yes}", {"pullRequest": True}),
        ("{pull_request: true, draft: on}", {"pullRequest": True, "draft": True}),
        ("{follow: true}", {"pullRequest": True, "follow": True}),
        ("{follow: false, pullRequest: }", {"pullRequest": True}),
        ("{base: refs/heads/main, branch: 1.10}", {"pullRequest": True, "base": "main", "branch": "1.10"}),
        ("{closes: '#7'}", {"pullRequest": True, "closes": 7}),
        ("{review: 12, follow: false}", {"review": 12}),
        ('{review: "#12"}', {"review": 12}),
        ("\n  review: #12", {"review": 12}),
    ],
)
def test_forms_that_people_type(typed, meant):
    job = parse_job_bytes(f"{WRITING}deliver: {typed}\n".encode())
    assert (job.deliver and job.deliver.model_dump(exclude_defaults=True)) == meant
    assert parse_job(job.model_dump(mode="json")).deliver == job.deliver


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (WRITING + "deliver: review", "deliver (line 4): must be true (a pull request), false, or a map"),
        (WRITING + "deliver: {folow: true}", "deliver.folow (line 4): unknown field; did you mean 'follow'?"),
        (WRITING + "deliver: {pull-request: true}", "did you mean 'pullRequest'?"),
        (WRITING + "deliver: {pr: true}", "choose from pullRequest, base"),
        (WRITING + "deliver: {}", "asks for nothing"),
        (WRITING + "deliver: {pullRequest: false, follow: true}", "asks for nothing"),
        (WRITING + "deliver: {pullRequest: true, review: 3}", "has both pullRequest and review"),
        (
            WRITING + "deliver: {review: 3, follow: true}",
            "deliver.follow (line 4): is for a new pull request",
        ),
        (WRITING + "deliver: {review: 3, branch: b}", "deliver.branch (line 4): is for a new pull request"),
        (WRITING + "deliver: {review: true}", "must be its number alone"),
        (WRITING + "deliver: {review: 'https://forge.example/a/b/pull/3'}", "must be its number alone"),
        (WRITING + "deliver: {review: 0}", "must be at least 1"),
        (WRITING + "deliver: {review: '{{n}}'}", "takes no {{name}}"),
        (WRITING + "deliver: {together: true}", "is for a batch's items"),
        (WRITING + "deliver: {branch: 'a/{{n}}'}", "only in a batch"),
        (WRITING + "deliver: {branch: main, base: main}", "'main' is the branch to merge into"),
        (WRITING + "deliver: {branch: my fix}", "is no branch name, as it has a space"),
        (WRITING + f"deliver: {{branch: {'é' * 123}}}", "is longer than 244 bytes"),
        ("task: t\nworkspace: .\ndeliver: true", "set access: write"),
        ("task: t\ndeliver: {review: 3}", "needs a workspace"),
        (
            "task: t\naccess: write\nworkspace: {repo: /r, ref: v}\ndeliver: {branch: v}",
            "branch to merge into",
        ),
        ("task: t\nrevises: abc\ndeliver: false", "cannot be turned off in a revision"),
        (WRITING + "forEach: {glob: '*'}\ndeliver: {branch: b}", "is the same for the items"),
        (REPOS + "forEach: {items: [{r: a}, {r: b}, {r: a.git}]}\ndeliver: {branch: b}", "for items 1 and 3"),
        (REPOS + "forEach: {items: [{r: a}, {r: b}]}\ndeliver: {review: 3}", "the items have several"),
        (REPOS + "forEach: {items: [{r: a}, {r: b}]}\ndeliver: {closes: 3}", "the items have several"),
        (
            REPOS + "forEach: {items: [{r: a}, {r: b~}]}\ndeliver: {branch: '{{ r }}'}",
            "in item 2, 'b~' is no",
        ),
        (REPOS + "forEach: {items: [{r: a}]}\ndeliver: {branch: '{{r}}', base: a}", "in item 1, 'a' is the"),
        (REPOS + "forEach: {items: [{r: a}]}\ndeliver: {branch: '{{x}}'}", "unknown name '{{x}}'"),
        (
            WRITING + "forEach: {items: [{b: x}, {b: y}]}\ndeliver: {together: true, base: '{{b}}'}",
            "deliver.base (line 5): differs for items 1 and 2",
        ),
    ],
)
def test_a_fault_names_its_cause(text, fault):
    assert fault in faults_of(text)


@pytest.mark.parametrize(
    "text",
    [
        REPOS + "forEach: {items: [{r: a}, {r: b}]}\ndeliver: {branch: fixed}",
        REPOS + "forEach: {items: [{r: a}, {r: a}]}\ndeliver: {branch: fixed, together: true}",
        REPOS + "forEach: {items: [{r: a}, {r: a}]}\ndeliver: true",
        REPOS + "forEach: {items: [{r: a}, {r: a}]}\ndeliver: {review: 3}",
        WRITING + "forEach: {glob: '*'}\ndeliver: {branch: 'fix/{{ path }}'}",
    ],
)
def test_an_item_has_its_batchs_delivery(text):
    batch = parse_job_bytes(text.encode())
    item = parse_job(filled(batch, {"r": "a", "path": "p"}), is_item=True)
    branch = batch.deliver.branch and batch.deliver.branch.replace("{{ path }}", "p")
    assert item.deliver == batch.deliver.model_copy(update={"branch": branch})


def test_a_flag_adds_to_the_files_delivery(tmp_path):
    (path := tmp_path / "job.yaml").write_text(WRITING + "deliver: {base: next}")
    assert load_job(path, {"deliver": {"follow": True}}).deliver == Deliver(base="next", follow=True)
