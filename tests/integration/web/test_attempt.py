"""One call's page, in a browser."""

from playwright.sync_api import expect

from tests.integration.web.visitor import words
from tests.support.commands import HOSTILE, SHOWN
from tests.support.fleet import BARE, until

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"


def reads(first, last):
    return [{"type": "read", "path": f"file-{number}.py"} for number in range(first, last + 1)]


def test_a_running_call_is_followed_from_its_run_and_the_reader_keeps_their_place(page, api):
    turns = [
        {"events": reads(1, 80)},
        {"wait": "more", "talk": True, "events": reads(81, 100)},
        {"wait": "flood", "talk": True, "events": reads(101, 1500)},
        {"wait": "end", "talk": True},
    ]
    api.fleet.model.rules({"turns": turns, "text": f"{MARKUP} {HOSTILE}\n\nSTATUS: COMPLETED"})
    run_id = api.submit("a")
    page.goto(f"/runs/{run_id}")
    expect(page.locator("#now")).to_contain_text("read: file-80.py")
    expect(page.locator("#now")).to_contain_text("$0.01")
    page.locator("#now").get_by_role("link", name="a", exact=True).click()

    box = page.locator("#entries")
    box.scroll_into_view_if_needed()
    expect(box.get_by_text("file-80.py")).to_be_in_viewport()
    api.fleet.model.release("more")
    expect(box.get_by_text("file-100.py")).to_be_in_viewport()

    place = box.get_by_text("file-20.py")
    place.scroll_into_view_if_needed()
    expect(page.locator("main[data-live$='after=0']")).to_be_attached()
    top = place.bounding_box()["y"] - box.bounding_box()["y"]
    api.fleet.model.release("flood")
    expect(page.locator("#later")).to_be_visible()
    assert place.bounding_box()["y"] - box.bounding_box()["y"] == top

    page.locator("#newest").click()
    expect(box.get_by_text("file-1500.py")).to_be_in_viewport()
    api.fleet.model.release("end")
    expect(page.locator("#status")).to_have_text("completed")
    expect(box.get_by_text("STATUS: COMPLETED")).to_be_in_viewport()
    for part in ("#reply", "#entries"):
        expect(page.locator(part)).to_contain_text(f"{MARKUP} {SHOWN}")
    expect(page.locator("main :is(img, script)")).to_have_count(0)


def test_an_items_failed_call_says_whose_it_is_and_why_it_failed(visitor, api):
    api.fleet.model.rules({"error": "refusal", "message": "I <will> not."})
    batch = api.submit("a", task="Do {{item}}.", forEach={"items": [{"item": "x"}]})
    api.await_status(batch, "failed")
    call = api.http().get(f"/v1/runs/{batch}/attempts").json()["items"][0]
    address = f"/runs/{batch}/attempts/{call['attemptId']}"

    reader = visitor("acme")
    shown = words(reader.get(address))
    for told in (
        "refusal An attempt in Do x. I <will> not.",
        "Model fast",
        f"Run {batch}.1 Packet a",
        "Worker w1",
    ):
        assert told in shown
    assert "Do x." in reader.get(f"{address}?whole=prompt").text
    statuses = [reader.get(f"{address}?{query}").status_code for query in ("whole=x", "after=x", "after=999")]
    assert statuses == [422, 422, 200]
    assert visitor("globex").get(address).status_code == 404


def test_the_attempt_at_a_failed_gate_gives_the_gates_result(visitor, api, tmp_path):
    (tmp_path / "app.py").write_text("old\n")
    api.fleet.model.rules({"turns": [{"write": {"app.py": "new\n"}}]})
    check = r"grep -q old app.py || { printf '\033[31m# <b>broken'; exit 3; }"
    job = {"workspace": {"path": str(tmp_path)}, "access": "write", "check": check, "reviewPlan": False}
    run = api.fleet.submit("a", **job, **BARE)
    gate = until(lambda: run.receipt().gates, "a gate's result")[0]

    shown = words(visitor("root").get(f"/runs/{run.run_id}/attempts/{gate.attempt_id}"))
    assert "Gate check failed" in shown and "exit 3; } # <b>broken" in shown
    assert api.fleet.cli("logs", run.run_id, "--attempt", gate.attempt_id).stdout == "# <b>broken\n"
