"""Leaving out of a text that is published what belongs to our machines: secrets, paths and names."""

import re
from typing import Any

from okstra_workers.config.masking import masked_stream
from okstra_workers.model.receipt import Receipt

_START = r"(?:file://|(?<![\w./:~-]))"
_FOLDERS = r"(?:/(?:Application Support|[^\s/`'\"()<>]{1,100}+)){0,30}?"
_CHECKOUT = re.compile(rf"{_START}{_FOLDERS}/tmp\w{{8}}/workspace(?:/|\b)")
_SCRATCH = re.compile(rf"{_START}{_FOLDERS}/(?:scratch|okstra-workers)(?:/tmp\w{{8}})+")
_HOME = re.compile(rf"{_START}(?:/(?:home|Users)/[\w.-]++|/root)(?=/)")


def without_checkout(text: str) -> str:
    """A model names files by their place in its worker's checkout."""
    return _CHECKOUT.sub(lambda found: "" if found[0].endswith("/") else ".", text)


def without_private(text: str) -> str:
    return _HOME.sub("~", _SCRATCH.sub("…", without_checkout(masked_stream(text))))


def public(run: Receipt) -> Receipt:
    """Without what only this run can tell: its submitter's folder, and its workers' names."""
    names = {each.worker_name for each in run.attempts} | {each.worker_name or "" for each in run.gates}
    # A name that is a plain word gives nothing away, and a text must keep its words.
    swaps = {
        rf"(?<![\w-]){re.escape(name)}(?![\w-])": "a worker"
        for name in names
        if re.search(r"[\d@.-]", name) and len(name) > 3
    }
    if folder := ((run.workspace and run.workspace.path) or "").rstrip("/"):
        place = _START + re.escape(folder)
        swaps |= {f"{place}/": "", rf"{place}(?![\w-])": "."} if folder.startswith("/") else {}

    def within(value: Any) -> Any:
        if isinstance(value, str):
            for pattern, replacement in swaps.items():
                value = re.sub(pattern, replacement, value)
            return without_private(value)
        if isinstance(value, list):
            return [within(each) for each in value]
        if isinstance(value, dict):
            return {key: within(each) for key, each in value.items()}
        if hasattr(value, "model_copy"):
            return value.model_copy(update=within(vars(value)))
        return value

    told = ("task", "instruction", "output", "data", "verdicts", "proof", "decisions", "chain")
    gates = [within(gate.model_copy(update={"output": ""})) for gate in run.gates]
    return run.model_copy(update={"gates": gates, **{name: within(getattr(run, name)) for name in told}})
