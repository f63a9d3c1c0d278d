"""Listing the workspace's files that a batch's glob matches. Each becomes an item."""

import json

from okstra_workers.model.calls import CallResult
from okstra_workers.model.codes import FailureCode
from okstra_workers.model.job import MAX_PACKETS
from okstra_workers.model.pins import is_attachment_path
from okstra_workers.rules.audit import matching
from okstra_workers.rules.run import DONE, Move, Run, failed
from okstra_workers.rules.step import Change, Done, Step, Tools

_NODE = "listing"


class Listing(Step):
    kind = stage = "listing"
    fails_as = FailureCode.WORKSPACE_UNAVAILABLE

    def perform(self, tools: Tools) -> Done:
        batch = tools.setup.job.for_each
        assert batch and batch.glob
        paths = sorted(matching([batch.glob], list(tools.list_files())))
        return CallResult(text=json.dumps([path for path in paths if not is_attachment_path(path)])), None


def listed_paths(run: Run) -> list[str]:
    paths: list[str] = json.loads(run.text(_NODE))
    return paths


def begin(run: Run) -> Change | Move:
    return Change(steps=[Listing(node=_NODE)]) if run.batch.glob else DONE


def conclude(run: Run) -> Move:
    count = len(listed_paths(run))
    if 1 <= count <= MAX_PACKETS:
        return DONE
    message = f"forEach.glob matches {count} files of the workspace, and must match 1 to {MAX_PACKETS}."
    return failed(FailureCode.JOB_INVALID, message)
