"""A run's page leads with its outcome, in a real Chromium."""

import json

from playwright.sync_api import expect

from okstra_workers.client import Client
from tests.support.gates import write

PHONE = {"width": 390, "height": 800}
TESTS = """\
import unittest, app

class Sums(unittest.TestCase):
    def test_total(self):
        self.assertEqual(app.total(), 2)
"""
LOUD = r"""
printf '\033[31m# not a heading\033[0m\n**not bold** <b>nor this</b>\n'
i=0; while [ $i -lt 3000 ]; do echo "line $i"; [ $i = 1500 ] && echo ghp_$i$i$i$i$i$i; i=$((i+1)); done
printf '\033[1m* 1 failed in __init__\033[0m\n'; exit 1
"""
FINDINGS = [
    {"severity": "low", "location": "a.py", "summary": "A name misleads.", "fix": "Rename it."},
    {"severity": "high", "location": "db.py", "summary": "<b>SQL</b> is joined.", "fix": "Bind the values."},
]


def writing(api, folder, *packets, **job):
    with Client(api.url, token=api.token("acme")) as client:
        return api.fleet.submit(*packets, client=client, workspace=str(folder), access="write", **job).run_id


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def test_a_fix_is_shown_with_what_was_asked_and_its_proof(page, api, tmp_path):
    write(tmp_path, {"app.py": "def total():\n    return 1\n", "test_app.py": TESTS})
    api.fleet.model.rules({"packet": "fix", "shell": "sed -i s/1/2/ app.py", "wait": "outcome-fix"})
    packet = {"packetId": "fix", "objective": "Fix it.", "doneWhen": ["total() gives 2"]}
    job = {"task": "Fix the total.\nIt is one short.", "criteria": ["No test changes"]}
    page.goto(f"/runs/{writing(api, tmp_path, packet, check='python3 -m unittest', **job)}")
    asked = page.locator("#asked")
    expect(page.locator("#now")).to_be_in_viewport()
    expect(asked.locator(".badge")).to_have_text(["not judged", "not judged"])

    api.fleet.model.release("outcome-fix")
    expect(page.locator("#status")).to_have_text("passed")
    for fact in ("1 gate passed", "1 test fixed", "The verifier passed 2 of 2 checks", "1 file changed"):
        expect(page.locator("#outcome").get_by_role("link", name=fact)).to_be_in_viewport()
    for fact in ("It is one short.", "No test changes", "total() gives 2", "python3 -m unittest"):
        expect(asked).to_contain_text(fact)
    expect(asked.locator(".badge")).to_have_text(["met", "met"])
    expect(page.locator("#budget")).to_have_text("$50 (the default). Spent: $0.02.")
    expect(page.locator("#proof")).to_contain_text("It failed before the patch, and passed with it.")
    expect(page.locator("#proof .tests")).to_contain_text("test_total")
    parts = ["outcome", "asked", "output", "proof", "patch", "deliver", "revise", "graph", "verdicts"]
    tops = [page.locator(f"#{part}").bounding_box()["y"] for part in parts]
    assert tops == sorted(tops)
    page.get_by_role("link", name="Revise…").press("Enter")
    expect(page.locator("#revise textarea")).to_be_visible()


def test_a_failed_gates_output_stays_text_and_links_to_all_of_it(page, api, visitor, tmp_path):
    write(tmp_path, {"loud.sh": LOUD})
    name = "a" * 120
    api.fleet.model.rules({"packet": name, "shell": "echo more >> notes.txt"})
    run_id = writing(api, tmp_path, name, check="sh loud.sh", budget={"usd": 2})
    api.await_status(run_id, "failed")
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#budget")).to_contain_text("$2. Spent: $0.03")
    printed = page.locator("#proof pre")
    assert printed.inner_text().startswith("# not a heading\n**not bold** <b>nor this</b>\nline 0\n")
    assert "bytes left out]" in printed.inner_text() and "line 1500\n" not in printed.inner_text()
    expect(page.locator("#verdict-3 pre")).to_contain_text("* 1 failed in __init__")
    shown = page.locator("main").text_content()
    assert "\x1b" not in shown and "[0m" not in shown

    assert fits_a_phone(page)
    expect(page.get_by_role("link", name="Failed: gate check")).to_be_in_viewport()
    expect(page.locator("#verdict-1 summary").get_by_text("at fault")).to_be_visible()
    expect(page.locator("#gate-1 summary").get_by_text("exit 1")).to_be_visible()

    page.locator("#proof").get_by_role("link", name="All of its output").click()
    lines = page.locator("body").inner_text().splitlines()
    numbered = [f"line {number}" for number in range(3000)]
    assert lines[2:] == [*numbered[:1501], "***", *numbered[1501:], "* 1 failed in __init__"]
    assert (
        api.fleet.cli("logs", run_id, "--attempt", page.url.rpartition("/")[2]).stdout.splitlines()[:3004]
        == lines
    )
    assert visitor("globex").get(page.url).status_code == 404


def test_a_failed_set_up_links_to_all_of_its_output(page, api, tmp_path):
    write(tmp_path, {"a.txt": "a\n"})
    page.goto(f"/runs/{writing(api, tmp_path, 'a', setup=LOUD)}")
    failure = page.locator("#failure")
    expect(failure).to_contain_text("1 failed in __init__")
    expect(failure).not_to_contain_text("line 1400")
    failure.get_by_role("link", name="All of its output").click()
    expect(page.locator("body")).to_contain_text("line 1400")
    whole = page.request.get(f"{page.url}/stream").text()
    assert all(f"line {n}\n" in whole for n in range(3000)) and "ghp_1500" not in whole


def test_a_review_is_headed_by_its_findings(page, api):
    review = {"summary": "One is grave.", "findings": FINDINGS, "nextSteps": ["Add a test."]}
    api.fleet.model.rules({"packet": "review", "text": json.dumps(review)})
    run_id = api.submit("review", task="Review it.", outputSchema={"type": "object"}, verify=True)
    assert api.await_status(run_id, "passed")["gist"]["level"] == "error"
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#status")).to_have_text("2 findings (1 high, 1 low)")
    assert page.title().startswith("2 findings (1 high, 1 low): Review it.")
    expect(page.locator(".findings th")).to_have_text(["Severity", "Place", "Finding", "Fix"])
    gravest = page.locator(".findings tbody tr").first
    expect(gravest.locator("td")).to_have_text(["high", "db.py", "<b>SQL</b> is joined.", "Bind the values."])
    expect(page.locator("#output li")).to_have_text("Add a test.")
    with page.expect_download() as offered:
        page.get_by_role("link", name="Download as JSON").click()
    assert offered.value.suggested_filename == "output.json"
    assert json.loads(offered.value.path().read_text()) == review
    assert fits_a_phone(page)


def test_findings_that_do_not_fit_have_a_page_of_their_own(page, api):
    many = [{"severity": "low", "summary": f"Finding {number}."} for number in range(1000)]
    api.fleet.model.rules({"packet": "review", "text": json.dumps({"findings": [*many, FINDINGS[1]]})})
    run_id = api.submit("review", outputSchema={"type": "object"})
    api.await_status(run_id, "unverified")
    page.goto(f"/runs/{run_id}")
    expect(page.locator(".findings tbody tr").first).to_contain_text("high")
    expect(page.locator(".findings .cut")).to_contain_text("more of 1,001 are not shown")
    page.locator("#output").get_by_role("link", name="Show all").click()
    expect(page.locator(".findings tbody tr")).to_have_count(1001)
