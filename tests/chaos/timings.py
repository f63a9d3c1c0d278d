"""How long recovery takes. These are measurements: only a repeated call fails them."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tests.support.fleet import PATIENCE, Fleet

BARE = {"synthesize": False, "verify": False}
_OUTAGE_SECONDS = 60


def _after_a_kill(folder, label, **limits):
    with closing(Fleet(folder)) as fleet:
        workers = {name: fleet.start_worker(name, limits=limits) for name in ("w1", "w2")}
        fleet.model.rules({"nth": 1, "wait": "never"})
        fleet.submit("a", **BARE)
        [first] = fleet.model.await_calls()
        killed = time.time()  # just after the claim, so that the whole lease has to run out
        workers[first["worker"]].kill()
        return [(f"SIGKILL to running elsewhere, {label}", fleet.model.await_calls(2)[1]["at"] - killed)], []


def _after_an_outage(folder):
    with closing(Fleet(folder)) as fleet:
        for name in ("w1", "w2"):
            fleet.start_worker(name)
        fleet.model.rules({"packet": ["a", "b"], "wait": "during"}, {"packet": ["c", "d"], "wait": "after"})
        run = fleet.submit("a", "b", "c", "d", "next<a,b", **BARE)
        fleet.model.await_calls(4)
        fleet.server.kill()
        fleet.model.release("during")
        time.sleep(_OUTAGE_SECONDS)
        fleet.server.start()
        back = time.time()
        [following] = fleet.model.await_calls(packet="next")
        fleet.model.release("after")
        receipt = run.wait(PATIENCE)
        stored = max(a.finished_at.timestamp() for a in receipt.attempts if a.packet_id in ("a", "b"))
        seen = (receipt.status, len(fleet.model.calls()), len(receipt.attempts))
        return [
            (f"end of a {_OUTAGE_SECONDS} s outage to waiting results stored", max(0, stored - back)),
            (f"end of a {_OUTAGE_SECONDS} s outage to the next call", following["at"] - back),
        ], [] if seen == ("unverified", 5, 5) else [f"the outage left status, calls and attempts at {seen}"]


def measure(folder):
    """Returns rows of (what, seconds), and problems."""
    with ThreadPoolExecutor() as pool:
        outage = pool.submit(_after_an_outage, folder / "outage")
        results = [
            _after_a_kill(folder / "default", "default lease (target 15)"),
            _after_a_kill(folder / "short", "lease of 3 s (target 5)", lease_seconds=3),
            outage.result(),
        ]
    return [row for rows, _ in results for row in rows], [text for _, texts in results for text in texts]
