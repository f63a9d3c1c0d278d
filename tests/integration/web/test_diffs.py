"""A run's patch in the browser: its files, its pages and its mark."""

import pytest
from playwright.sync_api import expect

from okstra_workers.views.steering import caveats
from tests.integration.web.visitor import sign_in, words
from tests.support.fleet import BARE, PATIENCE, await_status
from tests.support.repositories import write

FILES = {"app.py": "import os\n\nlimit = 1\n", "tests/it.sh": "test -e fixed\n"}


@pytest.fixture
def change(api, tmp_path):
    """Submits a job whose one packet runs this script."""

    def submit(script, *rules, **job):
        api.fleet.model.rules(*rules, {"packet": "edit", "shell": script})
        workspace = str(write(tmp_path / "project", FILES))
        return api.fleet.submit("edit", workspace=workspace, access="write", reviewPlan=False, **job)

    return submit


@pytest.fixture
def root(new_page, api):
    """A page, signed in as one who sees every tenant."""
    page = new_page(api.url)
    page.goto("/")
    sign_in(page, api.token("root"))
    expect(page.get_by_role("heading", level=1)).to_have_text("Runs")
    return page


def downloaded(page):
    with page.expect_download() as download:
        page.locator("#patch").get_by_role("link", name="Download").click()
    return download.value.suggested_filename, download.value.path().read_bytes().decode()


def test_hostile_changes_stay_text_and_a_copy_has_only_the_code(root, change):
    script = r"""
        printf 'import os\n\nlimit = 2\n<img src=x onerror=alert(1)>\033[31m\342\200\256\n' > app.py
        printf 'a\r\n' > '<script>é.txt'; printf '\377\n' > latin.txt; echo more >> tests/it.sh
    """
    receipt = change(script).wait(PATIENCE)
    root.set_viewport_size({"width": 390, "height": 800})
    root.goto(f"/runs/{receipt.run_id}")
    patch = root.locator("#patch")
    expect(patch.locator("#patch-mark")).to_have_text("Patch passed")
    expect(patch.get_by_role("listitem")).to_have_text(
        [
            "<script>é.txt new file, CRLF line ends +1",
            "app.py +2 \N{MINUS SIGN}1",
            "tests/it.sh test +1",
            "latin.txt new file, binary or not UTF-8, 2 bytes",
        ]
    )
    assert patch.locator("img, script").count() == 0
    assert patch.evaluate("card => card.scrollWidth <= card.clientWidth")

    patch.get_by_role("link", name="app.py").click()
    root.locator(".file:target pre").select_text()
    copied = root.evaluate("getSelection().toString()")
    assert copied.strip() == "import os\n\nlimit = 1\nlimit = 2\n<img src=x onerror=alert(1)>\\x1b[31m\\u202e"
    assert downloaded(root) == (f"{receipt.run_id}-passed.patch", receipt.patch)


def test_every_file_is_reached_by_paging_and_by_its_path(root, change):
    names = [f"file-{number}.txt" for number in range(100, 300)]
    receipt = change(f"for name in {' '.join(names)}; do echo $name > $name; done", **BARE).wait(PATIENCE)
    root.goto(f"/runs/{receipt.run_id}")
    expect(root.locator("#patch-mark")).to_have_text("Unverified patch")
    pager, seen = root.get_by_label("More of the patch"), []
    for way in ("Next", "Next", "Previous"):
        expect(pager).to_contain_text(f"Files {len(seen) + 1} to ")
        seen += root.locator("#patch ins").all_inner_texts()
        pager.get_by_role("link", name=way).click()
    assert [line.strip() for line in seen] == names

    root.get_by_label("Find a file by its path").fill("FILE-299")
    root.keyboard.press("Enter")
    expect(root.locator("#patch ins")).to_have_text(["file-299.txt"])
    assert downloaded(root) == (f"{receipt.run_id}-unverified.patch", receipt.patch)
    root.get_by_label("Find a file by its path").fill("<none>")
    root.keyboard.press("Enter")
    expect(root.locator("#found")).to_contain_text("0 files with <none> in the path")


def test_a_rejected_patch_is_marked_wherever_it_is(root, change):
    receipt = change("echo new > app.py", {"stage": "verify", "fail": ["edit"]}).wait(PATIENCE)
    for place, name in (("", ""), ("/diff", ""), ("/diff?packet=1", "-packet-1")):
        root.goto(f"/runs/{receipt.run_id}{place}")
        expect(root.locator("#patch-mark")).to_contain_text("rejected", ignore_case=True)
        expect(root.locator("#caveats")).to_contain_text("The verifier rejected it.")
        assert downloaded(root) == (f"{receipt.run_id}{name}-rejected.patch", receipt.patch)


def test_work_that_is_redone_is_in_progress_and_then_unfinished(root, change, api):
    turns = [{"write": {"app.py": "second\n"}}, {"wait": "never", "talk": True}]
    redo = {"packet": "edit", "round": 2, "turns": turns}
    run = change("echo first > app.py", {"stage": "verify", "fail": ["edit"]}, redo)
    api.fleet.model.await_calls(event="held")
    root.goto(f"/runs/{run.run_id}")
    expect(root.locator("#patch-mark")).to_have_text("The work so far in progress")
    expect(root.locator("#caveats")).to_contain_text("The verifier rejected the work of round 1.")
    root.goto(f"/runs/{run.run_id}/diff")
    run.cancel()
    expect(root.locator("#patch-mark")).to_have_text("Unfinished patch")
    expect(root.locator("#patch ins")).to_have_text(["second"])


def test_a_patch_that_a_gate_rejects_or_that_waits_for_a_person(visitor, change):
    someone = visitor("root")
    rejected = change("echo new > app.py", check="sh tests/it.sh", **BARE)
    rejected.wait(PATIENCE)
    assert "A gate rejected it." in words(someone.get(f"/runs/{rejected.run_id}"))
    assert caveats(rejected.diff())[0].startswith("REJECTED")

    waiting = change("echo true > tests/it.sh; echo new > app.py", check="sh tests/it.sh")
    await_status(waiting, "waiting")
    address = f"/runs/{waiting.run_id}/diff"
    assert "Patch to approve needs approval 2 files" in words(someone.get(address))
    assert "Changes to tests needs approval 1 file" in words(someone.get(f"{address}?of=tests"))
    for query, status in {
        "of=x": 422,
        "file=x": 422,
        "file=99&piece=9": 200,
        "file=0": 200,
        "packet=0": 404,
        "packet=2": 404,
    }.items():
        assert someone.get(f"{address}?{query}").status_code == status, query
    assert "no try number 1" in words(someone.get(f"{address}?packet=1&candidate=1"))
