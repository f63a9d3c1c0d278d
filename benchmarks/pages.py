"""The pages of something large, against those of a tenth of it: a new server's first view, and its next."""

import re
from collections import defaultdict
from contextlib import contextmanager
from time import perf_counter

from benchmarks.measuring import require
from benchmarks.systems import open_fleet, shell_model
from tests.integration.web.visitor import Visitor, words
from tests.support.api import Api
from tests.support.fleet import BARE, packets
from tests.support.repositories import commit

_PATIENCE = 7200
_VIEWS_A_ROUND = 3
_FAILS_EVERY = 97
_LINE_BYTES = 100

_REFUSAL = """echo '{"type": "error", "class": "refusal", "message": "Scripted."}'"""
_RESULT = """echo '{"type": "result", "text": "Done.", "usage": {"inputTokens": 1, "costUsd": 0.001}}'"""
_ENDING = f'case "$prompt" in *-doomed*) {_REFUSAL};; *) {_RESULT};; esac'
_READS = 'prompt=$(cat); size=${prompt#*size=}; size=${size%%;*}; echo \'{"type": "progress"}\'; '
_WRITES_FILES = """python3 -c '
import pathlib, sys
for n in range(int(sys.argv[1])):
    path = pathlib.Path(f"src/part{n // 100:02}/file{n:04}.py")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"value_{n}_{line} = compute({n}, {line})\\n" for line in range(20)))
' "$size"; """
_PRINTS_LINES = f"""python3 -c '
import sys
for n in range(int(sys.argv[1])):
    print(f"line {{n:06}} of <the> output ".ljust({_LINE_BYTES - 1}, "."))
' "$size"; """


class _Site:
    """A real fleet, whose one model runs `script` and then replies."""

    def __init__(self, stack, plan, script=""):
        self.fleet, self.plan = open_fleet(stack, plan.folder), plan
        # Making the data is not timed, and a page writes nothing that must last.
        self.fleet.server.redis.config_set("appendfsync", "no")
        self.settings = shell_model(_READS + script + _ENDING, output="jsonl")
        self.fleet.start_worker(slots=8, **self.settings)

    @contextmanager
    def serving(self):
        """A new `serve`, which has nothing of any run in its memory."""
        with Api(self.fleet, **self.settings) as api, Visitor(api.url) as self.visitor:
            self.visitor.sign_in(api.token("root"))
            yield

    def run(self, status, **job):
        receipt = self.fleet.client.submit({"packets": packets("a"), **BARE, **job}).wait(_PATIENCE)
        require(receipt.status == status, f"the run ended {receipt.status}: {receipt.failure}")
        return receipt

    def workspace(self):
        if not (folder := self.plan.folder / "project").exists():
            commit(folder, {"README.md": "A project.\n"})
        return str(folder)

    def view(self, address, *wanted):
        """Its seconds, and the page, which must show all that is `wanted`."""
        start = perf_counter()
        reply = self.visitor.get(address)
        seconds = perf_counter() - start
        require(reply.status_code == 200, f"{address} gave {reply.status_code}")
        text = words(reply)
        missing = [each for each in wanted if each not in text]
        require(not missing, f"{address} does not show {missing}")
        return seconds, reply

    def kilobytes(self, reply):
        """Uncompressed, with its styles, scripts and pictures."""
        files = set(re.findall(r'"(/static/[^"]+)"', reply.text))
        return (len(reply.content) + sum(len(self.visitor.get(file).content) for file in files)) / 1000

    def measure(self, pages_of, full, tiny):
        """`pages_of` makes the data of a size. It gives each page's address and texts, by name."""
        size = self.plan.size(full, tiny)
        sizes = {"warm": max(size // 20, 1), "small": size // 10, "large": size}
        pages = {scale: pages_of(self, each) for scale, each in sizes.items()}
        samples, names = defaultdict(list), list(pages["large"])

        def time(name, scales):
            for _ in range(2):  # Another run's page loads the code and the templates.
                self.view(*pages["warm"][name])
            for scale in scales:
                seconds, reply = self.view(*pages[scale][name])
                samples[f"{name}, {scale} s"].append(seconds)
                samples[f"{name}, {scale} again s"].append(self.view(*pages[scale][name])[0])
                if scale == "large":
                    samples[f"{name}, KB"] = [self.kilobytes(reply)]

        for number in range(self.plan.size(self.plan.rounds * _VIEWS_A_ROUND, 1)):
            for of_one_server in self.plan.size([[name] for name in names], [names]):
                with self.serving():
                    for name in of_one_server:
                        time(name, ("small", "large") if number % 2 else ("large", "small"))
        return dict(sorted(samples.items()))


def _of_a_batch(site, size):
    names = [f"item{n:05}" + "-doomed" * (n % _FAILS_EVERY == 0) for n in range(size)]
    failed = [name for name in names if name.endswith("-doomed")]
    completed = [name for name in names if not name.endswith("-doomed")]
    receipt = site.run("failed", task="Do {{name}}.", forEach={"items": [{"name": name} for name in names]})
    ended = [item.item["name"] for item in receipt.packets if item.status == "completed"]
    require(ended == completed, "the wrong items were completed")
    address = f"/runs/{receipt.run_id}"
    return {
        "plain": (address, *failed[:10]),
        "failed": (f"{address}?status=failed", *failed[:10]),
        "completed": (f"{address}?status=completed", *completed[:10]),
        "search": (f"{address}?search={names[-1]}", names[-1]),
        "last": (f"{address}?packets={max(size - 49, 1)}", *completed[-10:]),
    }


def _of_a_diff(site, size):
    job = {"workspace": site.workspace(), "access": "write"}
    done = site.run("unverified", task=f"Write size={size}; files.", **job)
    require(len(done.changed_files) == size, f"the patch has {len(done.changed_files)} files")
    failed = site.run("failed", task=f"Write size={size}; files-doomed.", **job)
    first, last = (f"value_{n}_19 = compute({n}, 19)" for n in (0, size - 1))
    count, address = f"{size:,} file", f"/runs/{done.run_id}"
    return {
        "run": (address, count, first),
        "failed run": (f"/runs/{failed.run_id}", count, first),
        "first": (f"{address}/diff", count, first),
        "last": (f"{address}/diff?file={size + 1}", count, last),
        "search": (f"{address}/diff?find=file{size - 1:04}", last),
    }


def _of_a_transcript(site, size):
    lines = size // _LINE_BYTES
    receipt = site.run("unverified", task=f"Print size={lines}; lines.", workspace=site.workspace())
    address = f"/runs/{receipt.run_id}/attempts/{receipt.attempts[0].attempt_id}"
    with site.serving():
        require(len(site.visitor.get(f"{address}/stream").content) >= size, "the stream was cut short")
    return {
        "first": (f"{address}?after=0", "line 000000 of <the> output"),
        "last": (address, f"line {lines - 1:06} of <the> output"),
    }


def batch(stack, plan):
    """10,000 items, each a real run, of which one in 97 fails."""
    return _Site(stack, plan).measure(_of_a_batch, 10_000, 10)


def diff(stack, plan):
    """5,000 new files of 20 lines."""
    return _Site(stack, plan, _WRITES_FILES).measure(_of_a_diff, 5_000, 10)


def transcript(stack, plan):
    """One call that prints 20 MB."""
    return _Site(stack, plan, _PRINTS_LINES).measure(_of_a_transcript, 20_000_000, 10_000)
