"""docs/tutorial.md, typed into one terminal, on the real claude binary against the imitation.

A `text` block must be what the `sh` block before it prints, but for ids and figures. In it, `...` stands for
what is left out, and /home/you for the home folder.
"""

import json
import re
import subprocess

from tests.acceptance.newcomer import stage_of, verdict
from tests.acceptance.pages import blocks_in
from tests.support.fleet import ROOT, link_sandbox
from tests.support.vendor_clis import edit_step, install_logged_in, read_step, shell_step, structured_step
from tests.support.vendor_mock import Step

BROKEN, FIXED = "    return price - percent", "    return price * (100 - percent) / 100"
PLAN = {"packets": [{"packetId": "fix", "objective": "Fix the discount.", "doneWhen": ["The test passes"]}]}
ANSWER = "prices.py:2 subtracted the percentage as an amount. It now takes that share off the price."

# Each block starts in the folder, and with the exported variables, that the one before it left.
SAME_TERMINAL = """
[ ! -f ~/.terminal ] || . ~/.terminal
trap '{ export -p; printf "cd %q" "$PWD"; } > ~/.terminal' EXIT
"""


def fixer(body):
    stage = stage_of(body)
    if stage == "verdict":
        return structured_step(body, verdict(body))
    if stage == "plan":
        return structured_step(body, PLAN)
    steps = [
        shell_step("claude", "python3 -m unittest"),
        read_step("claude", "prices.py"),
        edit_step("claude", "prices.py", BROKEN, FIXED),
        Step(text=f"{ANSWER}\nLIMITATIONS: none\nSTATUS: COMPLETED"),
    ]
    return steps[json.dumps(body).count('"tool_result"')]


def without_figures(text):
    return re.sub(r" +", " ", re.sub(r"\d[\da-f.,:-]*", "0", text.strip()))


def is_shown_by(printed, excerpt):
    parts = (re.escape(without_figures(part)) for part in excerpt.split("..."))
    return re.fullmatch(".*".join(parts), without_figures(printed), re.DOTALL)


def test_the_tutorial_ends_with_an_applied_fix(newcomer):
    install_logged_in("claude", newcomer.home, newcomer.mock)
    link_sandbox(newcomer.bin)
    newcomer.mock.script = fixer
    folder, printed = newcomer.home / "okstra-tutorial", ""

    def receipt():
        return json.loads((folder / "result/receipt.json").read_text())

    for block in blocks_in((ROOT / "docs/tutorial.md").read_text(encoding="utf-8")):
        if block.language == "text":
            assert is_shown_by(printed, block.text), f"Line {block.line} does not show this:\n{printed}"
        elif "not run" not in block.marks:
            script = SAME_TERMINAL + re.sub("RUN_ID", lambda _: receipt()["runId"], block.text)
            exit_code = int(block.marks.get("exit", 0))
            done = newcomer.call("bash", "-e", "-c", script, exit_code=exit_code, stderr=subprocess.STDOUT)
            printed = done.stdout.replace(str(newcomer.home), "/home/you")

    assert [(gate["status"], gate["sandboxed"]) for gate in receipt()["gates"]] == [("passed", True)]
    assert newcomer.call("git", "-C", folder / "shop", "status", "--porcelain").stdout == " M prices.py\n"
    assert FIXED in (folder / "shop/prices.py").read_text()
