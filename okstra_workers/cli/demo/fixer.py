"""A rule-based stand-in for a model that fixes a bug: it swaps one operator at a time until the tests pass.

It runs by itself, on the standard library alone. Like a model, it runs the tests and git in the call's shell.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SWAPS = {" and ": " or ", " or ": " and ", " == ": " != ", " != ": " == ", " + ": " - ", " - ": " + "}
LABEL = "Written by a rule-based program, not a model."


def emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


def shell(line: str) -> tuple[bool, str]:
    done = subprocess.run(
        [os.environ["OKSTRA_CALL_SHELL"], line], capture_output=True, text=True, check=False
    )
    return done.returncode == 0, done.stdout + done.stderr


def variants(text: str) -> Iterator[tuple[int, str]]:
    """Each with the number of the line that differs."""
    for found in re.finditer("|".join(map(re.escape, SWAPS)), text):
        before = text[: found.start()]
        yield before.count("\n") + 1, before + SWAPS[found[0]] + text[found.end() :]


def handoff(check: str) -> str:
    failing = ", ".join(re.findall(r"^FAIL: (\w+)", shell(check)[1], re.MULTILINE)) or "nothing"
    for source in (path for path in sorted(Path().glob("*.py")) if not path.name.startswith("test")):
        emit(type="read", path=source.name)
        original = source.read_text()
        for tries, (line, text) in enumerate(variants(original), 1):
            source.write_text(text)
            if shell(check)[0]:
                diff = shell("git diff --unified=0 | sed 1,4d")[1]
                return (
                    f"{LABEL}\n\nFailing before: {failing}. Try {tries}, at {source}:{line}, makes `{check}` "
                    f"pass.\n\n```diff\n{diff}```\n\nLIMITATIONS: it knows only the tests.\nSTATUS: COMPLETED"
                )
        source.write_text(original)
    return f"{LABEL}\n\nNo swap makes the tests pass.\nSTATUS: FAILED"


def verdict(check: str) -> str:
    changed = shell("git diff --name-only")[1].split()
    issues = [f"{path} is a test, and was changed." for path in changed if path.startswith("test")]
    issues += [] if shell(check)[0] else [f"`{check}` fails."]
    status, evidence = "failed" if issues else "passed", " ".join(issues) or "I ran the unchanged tests."
    checks = [{"checkId": "c1", "status": status, "evidence": evidence}]
    return json.dumps(
        {"status": status, "failedPacketIds": ["task"] * bool(issues), "checks": checks, "issues": issues}
    )


def main() -> None:
    emit(type="progress")
    reply = (verdict if os.environ["OKSTRA_CALL_STAGE"] == "verify" else handoff)(sys.argv[1])
    emit(type="result", text=reply, usage={"inputTokens": 0, "outputTokens": 0, "costUsd": 0})


if __name__ == "__main__":
    main()
