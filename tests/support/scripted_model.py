"""A `command` model for tests. Usage: scripted_model.py FOLDER

FOLDER/rules is a marshalled list of rules, and the first that matches a call decides what it does.
A rule matches on any of: run, stage, packet, mode, round, model, worker (the WORKER variable),
holds (a text in any prompt of its conversation), subject ("plan" for a verifier that reads the plan, else
"work"), resumed (whether it was given state), recorded (how many turns that holds) and
`nth` (a list of call numbers, from 1, among the run's calls with the same stage and packet).
It acts with, in this order:
  turns   the turns of the whole conversation, or a number of plain ones: see below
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
Each line has what a rule matches on, and `continues`.
If the file FOLDER/seen exists, every call appends its prompts, environment and checkout's files to it.

A call with `turns` keeps its conversation in OKSTRA_CALL_STATE_DIR, unless the rule has `forgets`. Given that
state, it goes on after the last recorded turn. Its usage is that of its own turns. A turn has, in this order:
  wait, talk, exit, error   as above, before the turn is paid; with `nth`, only in those calls
  seconds  how long the model thinks
  usage    what is then paid for it
  write    texts by path, to put into the working directory
  shell    a command to run there
  events   lines to print
  says     a text to record; `bulk` adds that many bytes of noise
It logs the events "held", "paid" and "recorded", each with its number, from 1, as `turn`.

The tests start this some thousands of times, so it does without `json` and `re`, which would double the cost.
"""

import marshal
import os
import sys
import time
from _json import encode_basestring_ascii, scanstring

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

    seed = " ".join(str(call[key]) for key in ("run", "stage", "packet", "nth", "turn") if key in call)
    return shake_128(seed.encode()).digest(size // 2).hex("\n", 32) + "\n"


def verdict(prompt, failed):
    ids = prompt.rsplit("\n- Give these checks, and no other id: ", 1)[1].partition("\n")[0].split(", ")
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


class Conversation:
    """One line for each prompt, turn and reply. A checkpoint may have caught the last one half written."""

    def __init__(self, prompt):
        self._path = os.environ.get("OKSTRA_CALL_STATE_DIR", FOLDER) + "/conversation"
        self._unrecorded = f"prompt {as_json(prompt)}\n"
        lines = []
        if os.path.exists(self._path):
            with open(self._path) as file:
                lines = [line for line in file if line.endswith("\n")]
        self._size = sum(map(len, lines))
        self.resumed = bool(lines)
        self.turns = sum(line.startswith("turn ") for line in lines)
        earlier = [scanstring(line, len('prompt "'))[0] for line in lines if line.startswith("prompt ")]
        self.prompts = "\n".join([*earlier, prompt])

    def record(self, kind, text):
        with open(self._path, "a") as file:
            file.truncate(self._size)
            self._size += file.write(f"{self._unrecorded}{kind} {as_json(text)}\n")
        self._unrecorded = ""


def hold(script, usage):
    while "wait" in script and not os.path.exists(f"{FOLDER}/{script['wait']}"):
        if script.get("talk"):
            emit("progress", usage=usage)
        time.sleep(0.03)


def fail_as_scripted(script, call, **fields):
    if "exit" in script:
        sys.exit(script["exit"])
    if "error" in script:
        log(event="end", pid=os.getpid(), **call)
        fields |= {"message": script.get("message", "Scripted."), "retryAt": script.get("retryAt")}
        emit("error", **{"class": script["error"]}, **fields)
        sys.exit()


def run_shell(script):
    if "shell" in script:
        os.system(f"( {script['shell']} ) >&2")


def print_events(script):
    for event in script.get("events", []):
        print(as_json(event), flush=True)


def take_turns(rule, call, conversation):
    """Returns their usage."""
    turns = [{}] * rule["turns"] if isinstance(rule["turns"], int) else rule["turns"]
    usage = dict.fromkeys(USAGE, 0)
    for number, turn in list(enumerate(turns, 1))[conversation.turns :]:
        now = call | {"turn": number}
        if matches(turn, call):
            if "wait" in turn:
                log(event="held", pid=os.getpid(), **now)
            hold(turn, usage)
            fail_as_scripted(turn, call, usage=usage)
        time.sleep(turn.get("seconds", 0))
        log(event="paid", pid=os.getpid(), **now)
        usage = usage | {name: usage.get(name, 0) + n for name, n in turn.get("usage", USAGE).items()}
        emit("progress", usage=usage)
        for path, text in turn.get("write", {}).items():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "w") as file:
                file.write(text)
        run_shell(turn)
        print_events(turn)
        if not rule.get("forgets"):
            noise = bulk_of(now, turn["bulk"]) if "bulk" in turn else ""
            conversation.record("turn", turn.get("says", f"Turn {number}.") + noise)
        log(event="recorded", pid=os.getpid(), **now)
    return usage


def note_all_seen(prompt):
    with open(f"{FOLDER}/seen", "ab") as seen:
        seen.write(f"{prompt}\n{dict(os.environ)}\n".encode())
        for folder, _, names in os.walk("."):
            for path in filter(os.path.isfile, (f"{folder}/{name}" for name in names)):
                with open(path, "rb") as file:
                    seen.write(file.read())


def main():
    conversation = Conversation(sys.stdin.buffer.read().decode())
    prompt = conversation.prompts
    names = {"run": "RUN_ID", "stage": "STAGE", "packet": "PACKET_ID", "mode": "MODE", "model": "MODEL"}
    call = {key: os.environ[f"OKSTRA_CALL_{name}"] for key, name in names.items()}
    call |= {"round": int(os.environ["OKSTRA_CALL_ROUND"]), "worker": os.environ.get("WORKER")}
    call["subject"] = "plan" if "# Your part: the verdict on the plan" in prompt else "work"
    call["nth"] = call_number(call)
    call["continues"] = os.environ.get("OKSTRA_CALL_CONTINUES", "")
    call |= {"resumed": conversation.resumed, "recorded": conversation.turns}
    with open(f"{FOLDER}/rules", "rb") as file:
        rules = marshal.loads(file.read())
    rule = next((rule for rule in rules if matches(rule, call) and rule.get("holds", "") in prompt), {})
    if os.path.exists(f"{FOLDER}/seen"):
        note_all_seen(prompt)
    log(event="start", pid=os.getpid(), **call)
    emit("progress", stage="working")
    own_usage = take_turns(rule, call, conversation) if "turns" in rule else USAGE
    for usage in rule.get("used", []):
        emit("progress", usage=usage)
        time.sleep(0.1)
    hold(rule, own_usage if "turns" in rule else {"inputTokens": 7, "outputTokens": 0})
    bulk = bulk_of(call, rule["bulk"]) if "bulk" in rule else ""
    print(bulk, end="", file=sys.stderr, flush=True)
    if rule.get("writes"):
        with open(f"{call['packet']}.txt", "w") as file:
            file.write(bulk)
    run_shell(rule)
    print_events(rule)
    fail_as_scripted(rule, call)
    text = rule["text"] if "text" in rule else default_reply(call, prompt, rule)
    if ("turns" in rule or conversation.resumed) and not rule.get("forgets"):
        conversation.record("reply", text)
    log(event="end", pid=os.getpid(), **call)
    before = bulk if call["stage"] in ("packet", "synthesis") else ""
    emit("result", text=before + text, usage=rule.get("usage", own_usage))


if __name__ == "__main__":
    main()
