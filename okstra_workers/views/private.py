"""Leaving out of a text that is published what belongs to our machines: secrets, paths and names."""

import re
from collections.abc import Callable, Collection
from typing import Any

from okstra_workers.config.masking import masked_stream
from okstra_workers.model.receipt import Receipt

_START = r"(?:file://|(?<![\w./:~-]))"
_FOLDERS = r"(?:/(?:Application Support|[^\s/`'\"()<>]{1,100}+)){0,30}?"
_CHECKOUT = re.compile(rf"{_START}{_FOLDERS}/tmp\w{{8}}/workspace(?:/|\b)")
_SCRATCH = re.compile(rf"{_START}{_FOLDERS}/(?:scratch|okstra-workers)(?:/tmp\w{{8}})+")
_HOME = re.compile(rf"{_START}(?:/(?:home|Users)/[\w.-]++|/root)(?=/)")
_BY_MODELS = ("output", "data", "verdicts", "decisions")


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

    def cleared(text: str) -> str:
        for pattern, replacement in swaps.items():
            text = re.sub(pattern, replacement, text)
        return without_private(text)

    told = {name: getattr(run, name) for name in ("task", "instruction", "proof", "chain", *_BY_MODELS)}
    gates = [gate.model_copy(update={"output": ""}) for gate in run.gates]
    return run.model_copy(update=_within(told | {"gates": gates}, cleared))


def said_by_models(run: Receipt) -> str:
    texts: list[str] = []
    _within([getattr(run, name) for name in _BY_MODELS], texts.append)
    return "\n".join(texts)


def without_quotes(run: Receipt, lines: Collection[str]) -> Receipt:
    """`lines` are the submitter's uncommitted ones."""
    if not lines:
        return run
    quote = re.compile("|".join(map(re.escape, sorted(lines, key=len, reverse=True))))
    said = {name: getattr(run, name) for name in _BY_MODELS}
    return run.model_copy(update=_within(said, lambda text: quote.sub("(an uncommitted line)", text)))


def _within(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_within(each, change) for each in value]
    if isinstance(value, dict):
        return {key: _within(each, change) for key, each in value.items()}
    if hasattr(value, "model_copy"):
        return value.model_copy(update=_within(vars(value), change))
    return value
