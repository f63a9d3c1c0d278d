"""The unit of work, and the loop by which a peer's driver takes work from the benchmark.

Work is a list of independent chains, and a chain is a list of units' names. Each unit's output is the next
one's input. A name ends in the seconds that the unit sleeps, as in `3.0:0.5`.
"""

import json
import os
import subprocess
import sys
import time

SLOTS, SIZE, PATIENCE = 32, 2048, 600
PROMPT = "p" * SIZE
NAME = "OKSTRA_CALL_PACKET_ID"
# $0 is the tally, where each unit notes that it ran. No two outputs are alike, so none is stored for free.
SCRIPT = (
    f'name=${NAME}; cat >/dev/null; [ "${{name#*:}}" = 0 ] || sleep "${{name#*:}}"; '
    f'printf "%s " "$name"; head -c {SIZE} /dev/zero | tr "\\0" x; echo "$name" >>"$0"'
)


def output_of(name):
    return f"{name} {'x' * SIZE}"


def unit(stdin, name):
    command = ["sh", "-c", SCRIPT, os.environ["BENCH_TALLY"]]
    environment = {"PATH": os.environ["PATH"], NAME: name}
    return subprocess.run(
        command, input=stdin, env=environment, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def serve(prepare):
    """`prepare(chains)` is not timed. It gives a function that does the work and returns each last output."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Temporal's core logs to stdout
    for line in sys.stdin:
        perform = prepare(json.loads(line))
        start = time.perf_counter()
        outputs = perform()
        print(json.dumps([time.perf_counter() - start, outputs]), file=answers, flush=True)
