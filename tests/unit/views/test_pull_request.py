import re

import pytest
from markdown_it import MarkdownIt

from okstra_workers.model.calls import Usage
from okstra_workers.model.checks import Proof
from okstra_workers.model.delivery import Order, Target
from okstra_workers.model.job import Deliver
from okstra_workers.model.pins import EarlierRun
from okstra_workers.model.receipt import Failure, GateRecord, RoundVerdict, WorkspaceRecord
from okstra_workers.views import pull_request
from okstra_workers.views.signals import BREAK
from tests.support.records import attempt, receipt

LONGEST = 65_535
PAID = Usage(input_tokens=100, output_tokens=20, cost_usd=0.25)
FAILED = {
    "status": "failed",
    "failure": Failure(code="verification_failed", message="On build-7, in /srv/x.", resumable=True),
    "verdicts": [RoundVerdict(round=2, status="failed", issues=["It misses the empty list."])],
}
CONVENTIONAL = ["feat(api): add paging", "fix: close the file", "chore(cli): tidy (#12)"]


def run(**fields):
    proof = Proof(
        before="failed", after="passed", tests_run=4, fixed=["t.py::test__a__"], added=["t.py::test_b"]
    )
    gate = {"name": "check", "round": 1, "status": "passed", "sandboxed": True, "output": ""}
    usual = {
        "task": "Fix the paging.",
        "output": "Pages now start at one.\n\n**LIMITATIONS:** none.\nSTATUS: COMPLETED",
        "patch": "diff",
        "changed_files": ["src/api/pages.py"],
        "proof": {"check": proof.model_copy(update={"failed_before": proof.added})},
        "gates": [GateRecord(**gate, command="/opt/env/bin/python -m pytest", worker_name="build-7")],
        "verdicts": [RoundVerdict(round=1, status="passed")],
        "attempts": [attempt(usage=fields.get("usage", PAID), worker_name="build-7")],
        "usage": PAID,
    }
    return receipt(**usual | fields)


def revision(**fields):
    chain = [EarlierRun(run_id="r1", status="passed", usage=PAID)]
    usual = {"run_id": "r2", "revises": "r1", "chain": chain, "instruction": "Rename the limit."}
    return run(**usual | {"output": "It is `size` now."} | fields)


def order(closes=None, **target):
    terms = Deliver(pull_request=True, closes=closes)
    return Order(
        run_id="r1", tenant="local", terms=terms, target=Target(url="u", **target), by_fleet=True, wanted=[]
    )


def body(*runs, longest=LONGEST, asked=None, **more):
    return pull_request.body(runs or [run()], asked or order(), longest=longest, **more)


def updated(present, *runs):
    return pull_request.updated_body(present, runs, order(), longest=LONGEST)


@pytest.mark.parametrize(
    ("subjects", "expected"),
    [
        ([], "Fix the paging"),
        (["add paging", "close the file"], "fix the paging"),
        (["Add paging.", "Close the file."], "Fix the paging."),
        (CONVENTIONAL, "fix(api): fix the paging"),
        (["feat: Add paging", "fix: Close the file"], "fix: Fix the paging"),
        (["feat(cli): add paging", "fix(db): close it"], "fix(api): fix the paging"),
        (["cli: add paging", "docs: say so", "src/api: close it", "api: x"], "src/api: fix the paging"),
        (["[cli] Add paging", "[db] Close it"], "[api] Fix the paging"),
        (["[FEATURE] Add paging", "[BUGFIX] Close it"], "[BUGFIX] Fix the paging"),
        (["ENH: add paging", "BUG: close it", "MAINT: tidy"], "BUG: fix the paging"),
        (["APP-12: Add paging", "[APP-13] Close it", "gh-14: Tidy"], "Fix the paging"),
        (
            ["Merge branch 'a'", "build(deps): bump a from 1 to 2", "chore: release v1.2", "add it"],
            "fix the paging",
        ),
    ],
)
def test_a_title_is_in_the_style_of_the_repository(subjects, expected):
    assert pull_request.title([run()], subjects) == expected


@pytest.mark.parametrize(
    ("task", "files", "expected"),
    [
        ("Add a limit", ["cli/a.py"], "feat(cli): add a limit"),
        ("Add a limit", ["docs/a.md"], "docs: add a limit"),
        ("Add a limit", ["tests/test_a.py"], "test: add a limit"),
        ("Bump httpx", ["pyproject.toml"], "build: bump httpx"),
        ("Rename Pager to Pages", ["a.py"], "refactor: rename Pager to Pages"),
        ("JSON output crashes", ["a.py"], "fix: JSON output crashes"),
        ("perf(db): Cache rows", ["a.py"], "perf(db): cache rows"),
        ("Seiten ab eins zählen", ["a.py"], "chore: seiten ab eins zählen"),
    ],
)
def test_a_conventional_type_fits_the_words_and_the_files(task, files, expected):
    tests = [path for path in files if "test" in path]
    changed = run(task=task, changed_files=files, changed_tests=tests, proof={})
    assert pull_request.title([changed], CONVENTIONAL) == expected


@pytest.mark.parametrize(
    ("task", "expected"),
    [
        ("<!-- a -->\n## Summary\n\nPlease **fix** the paging. It is off.", "Fix the paging"),
        ("Fix the\npaging, e.g. in app.py.\nMore.", "Fix the paging, e.g. in app.py"),
        ("WIP: fixup! fix: the paging", "Fix the paging"),
        ("feat: add a limit", "Add a limit"),
        ("parse_args drops a flag", "parse_args drops a flag"),
        (
            "Make the pager count from one in every list, so that " + "long " * 20,
            "Make the pager count from one in every list",
        ),
        ("Make " + "long " * 50, "Make" + " long" * 13 + "…"),
        ("ページ送りを直す。詳細は以下。", "ページ送りを直す"),
        ("```\nx\n```\n???", "Update pages.py"),
        ("Fix #1 for @ada [skip ci]", f"Fix #{BREAK}1 for @{BREAK}ada [{BREAK}skip ci]"),
    ],
)
def test_a_title_is_the_first_sentence_of_any_task(task, expected):
    assert pull_request.title([run(task=task)], []) == expected


def test_a_title_keeps_to_the_length_that_the_repository_keeps_to():
    subjects = ["Add " + "x" * length for length in range(35, 47)]
    assert 40 < len(pull_request.title([run(task="Make " + "long " * 50)], subjects)) <= 50


def test_a_commit_message_is_wrapped_and_has_no_trailer_of_the_model_s():
    output = (
        "## Summary\n" + "Pages start at one. " * 9 + "\n\nCo-authored-by: Ada <a@b.c>\n\nOkstra-Run: other"
    )
    message = pull_request.commit_message(run(output=output), CONVENTIONAL)
    assert message.startswith("fix(api): fix the paging\n\nPages start")
    assert max(map(len, message.split("\n"))) <= 72
    assert not re.search(r"(?m)^[\w-]+:", message)
    assert pull_request.commit_message(revision(), []) == "Rename the limit\n\nIt is `size` now.\n"


@pytest.mark.parametrize(
    "task", ["Fix APP-12: the café's ..lock @{x}", "ページ", "-", "x" * 500, "a b " * 99]
)
def test_a_branch_s_name_is_valid_and_is_its_run_s_own(task):
    name = pull_request.branch_name(task, "a..b.lock")
    assert re.fullmatch(r"okstra/[a-z0-9]+(-[a-z0-9]+)+", name)
    assert name == pull_request.branch_name(task, "a..b.lock") != pull_request.branch_name(task, "other")
    assert len(name) < 60 and not re.search(r"-\d", name)


def test_a_body_has_the_change_its_reason_the_proof_and_the_cost():
    text = body(asked=order(closes=7, folder="app/", has_uncommitted=True))
    for words in (
        "\nCloses #7\n",
        "Pages now start at one.\n\nFiles: `app/src/api/pages.py`.",
        "Fix the paging.",
        "Gate 'check' failed before the patch, and passed with it. It ran 4 tests.",
        "Command: `python -m pytest`",
        "Fixed: `t.py::test__a__`",
        "New, and failed before the patch: `t.py::test_b`",
        "The verifier passed it in round 1.",
        "saw uncommitted changes",
        "Cost: $0.25 at list prices.",
    ):
        assert words in text
    assert "did not pass" not in text and "uncommitted" not in body()


def test_what_was_not_checked_or_is_not_known_is_said():
    text = body(run(status="unverified", proof={}, gates=[], verdicts=[], usage=Usage(complete=False)))
    assert "No tests or other checks were run." in text and "No verifier has judged" in text
    assert "Cost: unknown. Tokens: unknown." in text


def test_a_run_that_did_not_pass_says_so_first_and_names_no_machine():
    workspace = WorkspaceRecord(digest="d", path="/srv/ada/app")
    text = body(run(**FAILED, workspace=workspace, task="Fix /srv/ada/app/a.py", output="Ran on build-7."))
    assert re.sub(r"<!--.*?-->", "", text).lstrip().startswith("> [!WARNING]\n> **This change did not pass**")
    assert "It misses the empty list." in text and "Fix a.py" in text
    assert "/srv" not in text and "build-7" not in text


@pytest.mark.parametrize("longest", [LONGEST, 8000, 2000])
def test_a_long_body_loses_words_before_it_loses_the_proof(longest):
    long = run(**FAILED, task="Do it. " * 12_000, output="```\n" + "@a #1\n" * 12_000)
    text = body(long, longest=longest, template="## Notes\n" + "x" * 3000)
    assert len(text) <= longest
    html = MarkdownIt().render(text)
    assert "<h2>Proof</h2>" in html and "did not pass" in html and "$0.25" in html and "Cut short" in html


def test_a_template_is_filled_by_its_headings_and_otherwise_kept():
    template = (
        "---\r\nname: Change\r\n---\r\n## Description\r\n<!-- Say what.\r\n# Why not\r\n-->\r\n"
        "Fixes # (issue)\r\n\r\n"
        "## Type of change\n- [ ] Bug fix\n\n**How has this been tested?**\n- [ ] Unit tests\n\n"
        "## Checklist\nSuch as: closes #123\n<!-- left open"
    )
    text = body(template=template)
    marks = [
        "## Description",
        "Say what",
        "Pages now",
        "[ ] Bug fix",
        "tested?",
        "It ran 4",
        "[ ] Unit",
        "## Checklist",
    ]
    places = [text.index(mark) for mark in [*marks, "## Why", "## Cost"]]
    assert places == sorted(places)
    assert not any(words in text for words in ("name: Change", "Fixes #", "#123", "[x]", "## Proof"))
    assert "<h2>Cost</h2>" in MarkdownIt().render(text)


def test_items_that_go_together_share_a_title_and_a_body():
    items = [run(run_id=f"b.{name}", task=f"Add type hints to {name}.py") for name in "abc"]
    assert pull_request.title(items[:2], []) == "Add type hints in 2 places"
    text = body(*items[:2], left_out=[items[2].model_copy(update=FAILED)])
    assert "### Add type hints to b.py" in text and "not tested together" in text and "$0.50" in text
    assert "Add type hints to c.py (`b.c`) did not pass" in text
    assert len(body(*(run(run_id=f"b.{number}", output="x " * 900) for number in range(300)))) <= LONGEST


def test_an_update_renews_our_parts_and_keeps_what_a_person_wrote():
    first = body(template="## Checklist\n- [ ] Docs")
    assert updated(first, run()) == first
    edited = first.replace("[ ] Docs", "[x] Docs").replace("Fix the paging.", "Users asked.")
    edited = edited.replace("It ran 4 tests.", "I ran it too.").replace("\n", "\r\n") + "\r\nThanks!"
    text = updated(edited, run(), revision())
    for words in (
        "[x] Docs",
        "Users asked.",
        "I ran it too.",
        "Thanks!",
        "It is `size` now.",
        "After the last",
    ):
        assert words in text
    assert "$0.50 at list prices, over 2 runs" in text and "$0.25" not in text
    assert updated(text, run(), revision()) == text


def test_an_update_warns_only_while_the_last_run_has_not_passed():
    assert "did not pass" not in updated(body(run(**FAILED)), run(**FAILED), revision())
    assert updated("All mine.", run(), revision()) == "All mine."
    assert re.search(r"(?s)did not pass.*All mine\.$", updated("All mine.", run(), revision(**FAILED)))


def test_an_answer_names_the_commit_or_says_why_there_is_none():
    def answer(run, **more):
        return pull_request.answer(run, longest=LONGEST, **more)

    assert answer(revision(), commit="abc123").startswith("Revised in abc123.\n\nIt is `size` now.")
    assert answer(revision(patch=None, output="It is meant.")).startswith(
        "Nothing was changed.\n\nIt is meant."
    )
    assert "was not pushed. It clashes." in answer(revision(), note="It clashes.")
    failed = answer(revision(**FAILED))
    assert "did not pass" in failed and "It misses the empty list." in failed and "`size`" not in failed


def test_a_marker_carries_any_key_and_is_not_ours_when_quoted():
    keys = {"answer:r1", "a b --> é\n"}
    text = pull_request.marked("Done.", *keys)
    assert pull_request.keys_in(text.replace("\n", "\r\n") + "\r\n") == keys
    assert pull_request.is_ours(pull_request.marked("Done."))
    quoted = "\n".join(f"> {line}" for line in text.split("\n"))
    for other in ("Done.", quoted, f"No:\n{quoted}", f"{text}\nNo, it is not.", f"```\n{text}\n```"):
        assert not pull_request.is_ours(other) and not pull_request.keys_in(other)


def test_limitations_are_told_only_if_there_are_some():
    assert "LIMITATIONS" not in body() + pull_request.commit_message(run(), [])
    told = "LIMITATIONS: none of the slow tests ran."
    assert told in pull_request.commit_message(run(output=f"Done.\n\n{told}\nSTATUS: COMPLETED"), [])
