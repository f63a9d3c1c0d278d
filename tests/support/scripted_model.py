"""A `command` model for tests. Usage: scripted_model.py FOLDER

FOLDER/rules is a marshalled list of rules, and the first that matches a call decides what it does.
A rule matches on any of: run, stage, packet, mode, round, model, worker (the WORKER variable),
holds (a text in the prompt), subject ("plan" for a verifier that reads the plan, else "work") and
`nth` (a list of call numbers, from 1, among the run's calls with the same stage and packet).
It acts with, in this order:
  used    a list of usages, each to report as the total so far, a moment after the one before
  wait    the name of a file in FOLDER; the call goes on once it exists
  talk    whether to print progress while it waits
  bulk    a number of bytes: this much noise goes to stderr, and before the reply of a packet or a synthesis
  writes  whether to put that noise into the file PACKET.txt too; the call crashes if it cannot
  shell   a command to run in the working directory
  events  lines to print
  exit    exit with this code, with no final event
  error   an error class; `retryAt` and `message` go with it
  fail    for a verifier: the packets to reject
  text    the reply; `usage` goes with it, and null reports none
Every call appends a start line and, if it gets there, an end line to FOLDER/calls.jsonl.

The tests start this some thousands of times, so it does without `json` and `re`, which would double the cost.
"""

import marshal
import os
import sys
import time
from _json import encode_basestring_ascii

USAGE = {"inputTokens": 100, "outputTokens": 10, "costUsd": 0.01}
FOLDER = sys.argv[-1]
LITERALS = {"None": "null", "True": "true", "False": "false", "nan": "NaN", "inf": "Infinity"}


def as_json(value):
    if isinstance(value, str):
        return encode_basestring_ascii(value)
    if isinstance(value, list):
        return f"[{', '.join(map(as_json, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{as_json(key)}: {as_json(item)}" for key, item in value.items()) + "}"
    return LITERALS.get(repr(value), repr(value))


def log(**entry):
    descriptor = os.open(f"{FOLDER}/calls.jsonl", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, (as_json({"at": time.time(), **entry}) + "\n").encode())
    os.close(descriptor)


def emit(kind, **fields):
    print(as_json({"type": kind, **fields}), flush=True)


def call_number(call):
    name = f"{call['run']}-{call['stage']}-{call['packet']}".replace("/", "_")
    descriptor = os.open(f"{FOLDER}/counts/{name}", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, b".")
    return os.lseek(descriptor, 0, os.SEEK_CUR)


def matches(rule, call):
    wanted = {
        key: value if isinstance(value, list) else [value] for key, value in rule.items() if key in call
    }
    return all(call[key] in values for key, values in wanted.items())


def bulk_of(call, size):
    """Each call has its own, and no compression makes it small."""
    from hashlib import shake_128

    seed = " ".join(str(call[key]) for key in ("run", "stage", "packet", "nth"))
    return shake_128(seed.encode()).digest(size // 2).hex("\n", 32) + "\n"


def verdict(prompt, failed):
    ids = prompt.split("\n- Give these checks, and no other id: ")[1].partition("\n")[0].split(", ")
    at_fault = {f"done:{name}" for name in failed} | ({"c1"} if failed else set())
    checks = [
        {
            "checkId": name,
            "status": "failed" if name in at_fault else "passed",
            "evidence": f"Evidence on {name}.",
        }
        for name in ids
    ]
    issues = [f"{name} is wrong." for name in failed]
    return {
        "status": "failed" if failed else "passed",
        "failedPacketIds": failed,
        "checks": checks,
        "issues": issues,
    }


def default_reply(call, prompt, rule):
    if call["stage"] == "plan":
        first = {"packetId": "one", "objective": "Look.", "doneWhen": ["Looked"]}
        second = {"packetId": "two", "objective": "Sum up.", "doneWhen": ["Summed up"], "needs": ["one"]}
        return as_json({"packets": [first, second]})
    if call["stage"] == "verify":
        return as_json(verdict(prompt, rule.get("fail", [])))
    signature = f"{call['packet'] or call['stage']} by {call['model']} in call {call['nth']}"
    return (
        f"Work on {signature}.\nLIMITATIONS: none\nSTATUS: COMPLETED"
        if call["packet"]
        else f"The {signature}."
    )


def main():
    prompt = sys.stdin.buffer.read().decode()
    names = {"run": "RUN_ID", "stage": "STAGE", "packet": "PACKET_ID", "mode": "MODE", "model": "MODEL"}
    call = {key: os.environ[f"OKSTRA_CALL_{name}"] for key, name in names.items()}
    call |= {"round": int(os.environ["OKSTRA_CALL_ROUND"]), "worker": os.environ.get("WORKER")}
    call["subject"] = "plan" if "# Your part: the verdict on the plan" in prompt else "work"
    call["nth"] = call_number(call)
    with open(f"{FOLDER}/rules", "rb") as file:
        rules = marshal.loads(file.read())
    rule = next((rule for rule in rules if matches(rule, call) and rule.get("holds", "") in prompt), {})
    log(event="start", pid=os.getpid(), **call)
    emit("progress", stage="working")
    for usage in rule.get("used", []):
        emit("progress", usage=usage)
        time.sleep(0.1)
    while "wait" in rule and not os.path.exists(f"{FOLDER}/{rule['wait']}"):
        if rule.get("talk"):
            emit("progress", usage={"inputTokens": 7, "outputTokens": 0})
        time.sleep(0.03)
    bulk = bulk_of(call, rule["bulk"]) if "bulk" in rule else ""
    print(bulk, end="", file=sys.stderr, flush=True)
    if rule.get("writes"):
        with open(f"{call['packet']}.txt", "w") as file:
            file.write(bulk)
    if "shell" in rule:
        os.system(f"( {rule['shell']} ) >&2")
    for event in rule.get("events", []):
        print(as_json(event), flush=True)
    if "exit" in rule:
        sys.exit(rule["exit"])
    log(event="end", pid=os.getpid(), **call)
    if "error" in rule:
        emit(
            "error",
            **{"class": rule["error"]},
            message=rule.get("message", "Scripted."),
            retryAt=rule.get("retryAt"),
        )
    else:
        text = rule["text"] if "text" in rule else default_reply(call, prompt, rule)
        before = bulk if call["stage"] in ("packet", "synthesis") else ""
        emit("result", text=before + text, usage=rule.get("usage", USAGE))


if __name__ == "__main__":
    main()
