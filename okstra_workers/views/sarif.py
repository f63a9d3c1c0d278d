"""A run's findings as SARIF 2.1.0. The same receipt always gives the same text."""

import hashlib
import json
import re
from collections import Counter
from typing import Any
from urllib.parse import quote

from okstra_workers.model.receipt import Receipt
from okstra_workers.views.findings import Finding, Place, findings_in

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"


def sarif_of(run: Receipt) -> str | None:
    """An empty list of findings gives a log too: it tells a reader that the earlier ones are gone."""
    if (findings := findings_in(run.data)) is None:
        return None
    cited = {(each.path, each.line): each.text.partition("\n")[0] for each in run.evidence if each.text}
    seen: Counter[str] = Counter()
    results, folder = [], run.workspace.folder if run.workspace else ""
    for finding in findings:
        first = next(iter(finding.places), Place("."))
        # Neither holds a line's number, and the first outlasts a change of words.
        bases = {"line/v1": cited.get((first.path, first.line or 0)), "words/v1": finding.summary.lower()}
        # GitHub refuses a result with no place, and looks for a path from the repository's top.
        places = [place.from_top(folder) for place in finding.places or [first]]
        digests = {name: _digest(name, places[0].path, basis) for name, basis in bases.items() if basis}
        seen.update(digests.values())
        prints = {f"okstra/{name}": f"{digest}:{seen[digest]}" for name, digest in digests.items()}
        results.append({**_result(finding, places), "partialFingerprints": prints})
    rules = [{"id": name} for name in dict.fromkeys(result["ruleId"] for result in results)]
    log = {
        "tool": {"driver": {"name": "okstra-workers", "rules": rules}},
        "invocations": [{"executionSuccessful": run.status in ("passed", "unverified")}],
        "results": results,
        "properties": {"runId": run.run_id},
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [log]}, indent=2) + "\n"


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii([part.split() for part in parts]).encode()).hexdigest()[:32]


def _result(finding: Finding, places: list[Place]) -> dict[str, Any]:
    text = "\n\n".join([finding.summary, *(f"{label}: {words}" for label, words in finding.details)])
    first, *others = map(_location, places)
    return {
        "ruleId": finding.rule or "finding",
        "level": finding.level,
        # `[words](target)` would be a link.
        "message": {"text": re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", text)},
        "locations": [first],
        **({"relatedLocations": [{"id": n, **each} for n, each in enumerate(others)]} if others else {}),
        **({"properties": {"severity": finding.severity}} if finding.severity else {}),
    }


def _location(place: Place) -> dict[str, Any]:
    artifact = {"uri": quote(place.path, errors="replace"), "uriBaseId": "%SRCROOT%"}
    region = {"region": {"startLine": place.line, "endLine": place.end or place.line}} if place.line else {}
    return {"physicalLocation": {"artifactLocation": artifact, **region}}
