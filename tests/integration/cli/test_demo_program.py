"""The demo's verifier must be able to fail for more than the planted fault."""

import json
import subprocess
import sys

import pytest

from okstra_workers.cli.demo import PROGRAM, SAMPLE


def reply(stage, prompt="", packet_id=""):
    done = subprocess.run(
        [sys.executable, "-I", "-S", PROGRAM],
        input=prompt.encode(),
        env={"OKSTRA_CALL_STAGE": stage, "OKSTRA_CALL_PACKET_ID": packet_id},
        cwd=SAMPLE,
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])["text"]


@pytest.fixture(scope="module")
def sound_work():
    ids = [packet["packetId"] for packet in json.loads(reply("plan"))["packets"]]
    handoffs = "".join(
        f'<data-1f kind="handoff" packet="{each}">\n{reply("packet", packet_id=each)}\n</data-1f>\n'
        for each in ids
    )
    return f'{handoffs}<data-2e kind="synthesis">\n{reply("synthesis", handoffs)}\n</data-2e>\n'


@pytest.mark.parametrize(
    ("old", "new", "count", "at_fault"),
    [
        ("", "", 0, []),
        ("discounts.js:3", "discounts.js:2", -1, ["review-billing"]),
        ("chmod -R", "chown -R", -1, ["review-deploy"]),
        ("- `api/db.js", "api/db.js", -1, ["review-api"]),
        ("# Risky lines\n", "- `api/db.js:1` Unfinished work: `TODO`\n", 1, ["synthesis"]),
    ],
)
def test_the_verifier_names_whoever_is_at_fault(sound_work, old, new, count, at_fault):
    verdict = json.loads(reply("verify", sound_work.replace(old, new, count)))
    assert verdict["failedPacketIds"] == at_fault
    assert verdict["status"] == ("failed" if at_fault else "passed")
