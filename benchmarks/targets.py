"""The targets, and how samples are judged against them."""

from dataclasses import dataclass
from statistics import median


@dataclass(frozen=True)
class Target:
    """`series`, divided round by round by `over` if there is one, must be at most (or least) `limit`."""

    part: str
    label: str
    series: str
    over: str | None
    limit: float
    at_least: bool = False


PAGES = {
    "batch-pages": ("plain", "failed", "completed", "search", "last"),
    "diff-pages": ("run", "failed run", "first", "last", "search"),
    "transcript-pages": ("first", "last"),
}
"""By part."""


def _of_pages():
    for part, names in PAGES.items():
        for name in names:
            label = f"{part.partition('-')[0].capitalize()}, {name}"
            yield Target(part, f"{label}: KB", f"{name}, KB", None, 500)
            yield Target(part, f"{label}: time over a tenth's", f"{name}, large s", f"{name}, small s", 2)
            again = f"{name}, large again s", f"{name}, small again s"
            yield Target(part, f"{label}: the same, viewed again", *again, 2)


TARGETS = (
    Target("fanout", "Fan-out: rate over Celery's", "celery", "okstra", 0.9, at_least=True),
    Target("fanout", "Fan-out: rate over Temporal's", "temporal", "okstra", 1, at_least=True),
    Target("fanout", "Fan-out: rate over DBOS's", "dbos", "okstra", 1, at_least=True),
    Target("scale", "Ten times the packets: time a packet", "large s", "small s", 1.15),
    Target("scale", "Ten times the packets: worker's usual memory", "large MB", "small MB", 1.15),
    Target("scale", "Ten times the packets: worker's peak memory", "large peak MB", "small peak MB", 1.5),
    Target("history", "Full ledger over near-empty: status", "status, many", "status, few", 1.2),
    Target("history", "Full ledger over near-empty: Client.runs", "list, many", "list, few", 1.2),
    Target("history", "Full ledger over near-empty: submitting", "submit, many", "submit, few", 1.2),
    Target("redis-use", "Redis with a store: KB a call", "store", None, 8),
    Target("memory", "Server and worker: memory over Celery's", "okstra", "celery", 1.25),
    Target("slots", "Many busy slots: MB a slot", "MB a slot", None, 1.5),
    Target("slots", "Many busy slots: leases missed", "missed", None, 0),
    Target("flood", "Flood of output: MB that the worker grows", "growth", None, 10),
    Target("startup", "--help: time over importing Celery", "help", "import", 1),
    Target("startup", "status: time over importing Celery", "status", "import", 3),
    Target("embedded", "Embedded run: time over Celery's first task", "okstra", "celery", 1.5),
    Target("workspace", "Reused checkout: time over git clone", "reused", "clone", 0.2),
    Target("large", "Large, cold: wait over git worktree add", "cold", "worktree", 4),
    Target("large", "Next commit: wait over git worktree add", "next", "worktree", 1),
    Target("large", "Next commit: MB read from the store", "read MB", None, 1),
    Target("large", "Next commit: MB more on the worker's disk", "disk MB", None, 15),
    Target("large", "Next commit: MB sent through the API", "API MB", None, 1),
    Target("large", "The same commit of a repo: new clones", "new clones", None, 0),
    Target("large", "Large, with a store: MB in Redis", "Redis MB", None, 1),
    Target("huge", "2 GB: the submitter's peak MB", "submitter MB", None, 300),
    Target("huge", "2 GB: the worker's peak MB", "worker MB", None, 300),
    Target("huge", "2 GB, embedded: peak MB", "embedded MB", None, 300),
    Target("first-call", "First call: wait over worktree and uv sync", "beyond", "by hand", 1.5),
    Target("command", "A command in bubblewrap: ms over a bare one", "bubblewrap", None, 30),
    Target("command", "A command in Landlock: ms over a bare one", "Landlock", None, 30),
    Target("benches", "Busy slots with shells: MB a slot", "MB a slot", None, 5),
    Target("proof", "Tests left alone: runs of the gate", "warm", None, 1),
    Target("proof", "One culprit among 16: most runs of the gate", "worst search", None, 8),
    Target("checkpoints", "A call with checkpoints: time over without", "with s", "without s", 1.02),
    Target("checkpoints", "A checkpoint of edits: CPU over interval", "edits, share", None, 0.02),
    Target("checkpoints", "Checkpoints: bytes stored over bytes changed", "stored MB", "changed MB", 1.25),
    Target("checkpoints", "10 MB conversation: MB written a checkpoint", "talk, MB", None, 1),
    Target("checkpoints", "10 MB conversation: CPU over interval", "talk, share", None, 0.02),
    Target("following", "Idle pull requests: counted an hour", "quiet, counted", None, 5000),
    Target("following", "The same, bases moving: counted an hour", "busy, counted", None, 5000),
    Target("following", "The same: most requests in a minute", "most a minute", None, 900),
    Target("mining", "Finding tasks: runs of the check a task", "runs a task", None, 4),
    Target("mining", "The same: most runs for one commit", "most runs", None, 4),
    Target("mining", "The same: most checks at once over slots", "most at once", "slots", 1, at_least=True),
    Target("mining", "The same: share of the slots that are busy", "mean busy", "slots", 0.9, at_least=True),
    Target("mining", "The same: mean checks at once over slots", "mean at once", "slots", 0.8, at_least=True),
    *_of_pages(),
)


def ratios(samples, series, over):
    if over is None:
        return samples[series]
    return [top / bottom for top, bottom in zip(samples[series], samples[over], strict=True)]


def judge(parts):
    """One verdict, on the median, for each target whose series were measured."""
    verdicts = []
    for target in TARGETS:
        samples = parts[target.part]["samples"] if target.part in parts else {}
        if {target.series, target.over} - {None} <= samples.keys():
            values = ratios(samples, target.series, target.over)
            middle = median(values)
            verdicts.append(
                {
                    "part": target.part,
                    "label": target.label,
                    "values": values,
                    "target": f"{'≥' if target.at_least else '≤'} {target.limit:g}",
                    "met": middle >= target.limit if target.at_least else middle <= target.limit,
                }
            )
    return verdicts


def spread(values, form=".3g"):
    """The median, then the lowest and the highest."""
    extremes = f" ({min(values):{form}}-{max(values):{form}})" if values[1:] else ""
    return f"{median(values):{form}}{extremes}"
