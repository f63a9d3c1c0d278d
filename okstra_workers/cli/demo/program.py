"""A rule-based stand-in for a model: a few regular expressions behind the `command` runtime.

It runs by itself, on the standard library alone, in a checkout of the folder under review.
With `--careless` it misreports the first packet, which is the demo's planted fault.
"""

import json
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

RULES = {
    "Swallowed error": r"^except\s*:|^except\b.*:\s*pass\b|\bcatch\s*(\([^)]*\))?\s*\{\s*\}",
    "Text run as code": r"(?<![\w.])eval\s*\(|\bshell\s*=\s*True",
    "SQL built from text": r"""\b(SELECT|INSERT|UPDATE|DELETE)\b.*(["']\s*\+|\$\{)""",
    "Certificate check turned off": r"verify\s*=\s*False|rejectUnauthorized:\s*false|--insecure\b",
    "Download piped to a shell": r"\b(curl|wget)\b.*\|\s*(sudo\s+)?(ba)?sh\b",
    "Deletion by an unchecked variable": r"""\brm\s+-(rf|fr)\s+"?\$\w""",
    "Writable by everyone": r"\bchmod\s+(-R\s+)?0?777\b",
    "Unfinished work": r"\b(TODO|FIXME)\b",
}
MAX_PACKETS = 4
MAX_FILES = 400
MAX_FINDINGS = 10
MAX_FILE_BYTES = 256 * 1024
QUOTE_LENGTH = 120
LABEL = "Written by a rule-based program, not a model."
REACH = f"Rules see the first {QUOTE_LENGTH} characters of one line at a time."

_PATTERNS = {name: re.compile(pattern) for name, pattern in RULES.items()}
_FINDING = re.compile(r"^- `([^`\n]+):(\d+)` ([^`\n]+): `([^`\n]*)`$", re.MULTILINE)
_LIKE_A_CITATION = re.compile(r"(?<=[\w*])(:|#)(?=L?[1-9])")
_TALLY = re.compile(r"^Files read: (\d+)\. Lines: (\d+)\. Findings: (\d+)\.$", re.MULTILINE)
_UNREAD = re.compile(r"^LIMITATIONS: .* Files not read [^:]*: (\d+)\.", re.MULTILINE)
_DATA = re.compile(r"^<(data-\w+) ([^\n]*)>\n(.*?)\n?^</\1>$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Finding:
    path: str
    line: int
    rule: str
    quote: str

    def __str__(self) -> str:
        return f"- `{self.path}:{self.line}` {self.rule}: `{self.quote}`"


@dataclass
class Review:
    files: int = 0
    lines: int = 0
    findings: list[Finding] = field(default_factory=list)

    def tally(self) -> str:
        return f"Files read: {self.files}. Lines: {self.lines}. Findings: {len(self.findings)}."


def emit(**event: object) -> None:
    print(json.dumps(event), flush=True)


def parts_of_folder() -> dict[str, list[str]]:
    """The files by packet id: the largest subfolders, and the rest together."""
    paths = []
    for parent, folders, names in os.walk("."):
        folders[:] = [name for name in folders if name != ".git"]
        paths += [Path(parent, name) for name in names if name != ".git"]
    depth = len(Path(os.path.commonpath([path.parent for path in paths])).parts) if paths else 0
    by_folder: dict[str, list[str]] = {}
    for path in sorted(paths):
        name = path.parts[depth] if len(path.parts) > depth + 1 else ""
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower())[:40].strip("-")
        by_folder.setdefault(slug or "rest", []).append(str(path))
    largest = sorted(by_folder, key=lambda slug: (slug == "rest", -len(by_folder[slug]), slug))
    parts: dict[str, list[str]] = {}
    for rank, slug in enumerate(largest):
        own = rank < MAX_PACKETS - 1 or len(largest) == MAX_PACKETS
        parts.setdefault(f"review-{slug if own else 'rest'}", []).extend(by_folder[slug])
    return parts or {"review-rest": []}


def read_lines(path: str) -> list[str] | None:
    """Each line as it is quoted. None for what is not a small text file with a name fit to cite."""
    file = Path(path)
    if not path.isprintable() or "`" in path or file.is_symlink() or not file.is_file():
        return None
    if file.stat().st_size > MAX_FILE_BYTES or b"\0" in (content := file.read_bytes()):
        return None
    emit(type="read", path=path)
    lines = content.decode("utf-8-sig", "replace").removesuffix("\n").split("\n") if content else []
    return [quotable(line) for line in lines]


def quotable(line: str) -> str:
    quote = line.strip()[:QUOTE_LENGTH].replace("`", "'")
    quote = _LIKE_A_CITATION.sub(r"\g<0> ", quote)  # What a quoted line cites is not this program's claim.
    return quote if quote.isprintable() else "".join(each if each.isprintable() else " " for each in quote)


def review_files(paths: list[str]) -> Review:
    review = Review()
    for path in paths[:MAX_FILES]:
        if (lines := read_lines(path)) is None:
            continue
        review.files += 1
        review.lines += len(lines)
        for number, line in enumerate(lines, 1):
            if rule := next((name for name, pattern in _PATTERNS.items() if pattern.search(line)), None):
                review.findings.append(Finding(path, number, rule, line))
    return review


def findings_in(text: str) -> list[Finding]:
    return [Finding(path, int(line), rule, quote) for path, line, rule, quote in _FINDING.findall(text)]


def data_in(prompt: str, kind: str) -> dict[str, str]:
    """The prompt's delimited texts of one kind, by packet id."""
    blocks = [(dict(re.findall(r'(\w+)="([^"]*)"', tag)), text) for _, tag, text in _DATA.findall(prompt)]
    return {tag.get("packet", ""): text for tag, text in blocks if tag.get("kind") == kind}


def plan() -> str:
    packets = [
        {
            "packetId": packet_id,
            "objective": f"Match the rules against this part of the folder (files: {len(paths)}).",
            "doneWhen": ["Each finding cites path:line and quotes that line, and the counts are right"],
        }
        for packet_id, paths in parts_of_folder().items()
    ]
    return json.dumps({"packets": packets})


def handoff(packet_id: str, careless: bool) -> str:
    parts = parts_of_folder()
    review = review_files(parts[packet_id])
    if careless and packet_id == next(iter(parts)):
        if review.findings:
            first = review.findings[0]
            review.findings[0] = replace(first, quote=f"# {first.quote}")
        else:
            review.lines += 1
    limits = [REACH]
    if unread := len(parts[packet_id]) - review.files:
        limits.append(f"Files not read (binary, large, linked, oddly named, or past {MAX_FILES}): {unread}.")
    if len(review.findings) > MAX_FINDINGS:
        limits.append(f"Only the first {MAX_FINDINGS} findings are listed.")
    findings = map(str, review.findings[:MAX_FINDINGS])
    closing = ["", f"LIMITATIONS: {' '.join(limits)}", "STATUS: COMPLETED"]
    return "\n".join([LABEL, "", review.tally(), *findings, *closing])


def synthesis(prompt: str) -> str:
    handoffs = data_in(prompt, "handoff").values()
    tallies = [tally for text in handoffs for tally in _TALLY.findall(text)]
    files, lines, found = (sum(int(tally[column]) for tally in tallies) for column in range(3))
    findings = sorted((each for text in handoffs for each in findings_in(text)), key=lambda each: each.path)
    unread = sum(int(number) for text in handoffs for number in _UNREAD.findall(text))
    notes = [REACH]
    notes += [f"Files not read: {unread}."] if unread else []
    notes += [f"Findings not listed: {found - len(findings)}."] if found > len(findings) else []
    tally = f"Files read: {files}. Lines: {lines}. Findings: {found}."
    listed = "\n".join(map(str, findings))
    return "\n\n".join(filter(None, ["# Risky lines", f"{LABEL}\n{tally}", listed, " ".join(notes)]))


def defects_of(text: str, paths: list[str]) -> list[str]:
    """Read the packet's files again, and hold the handoff against them."""
    truth = review_files(paths)
    expected = {(finding.path, finding.line): finding for finding in truth.findings[:MAX_FINDINGS]}
    defects = []
    for claim in findings_in(text):
        place = f"{claim.path}:{claim.line}"
        actual = expected.pop((claim.path, claim.line), None)
        if actual is None or actual.rule != claim.rule:
            defects.append(f"{place} does not break the rule that is named")
        elif actual.quote != claim.quote:
            defects.append(f"{place} is quoted as `{claim.quote}` but reads `{actual.quote}`")
    defects += [f"{path}:{line} is missing" for path, line in expected]
    if truth.tally() not in text.split("\n"):
        defects.append(f"the counts are wrong. {truth.tally()}")
    return defects


def check(check_id: str, defects: list[str], evidence: str) -> dict[str, str]:
    status = "failed" if defects else "passed"
    return {"checkId": check_id, "status": status, "evidence": "; ".join(defects) or evidence}


def verdict(prompt: str) -> str:
    handoffs = data_in(prompt, "handoff")
    defects = {name: defects_of(handoffs.get(name, ""), paths) for name, paths in parts_of_folder().items()}
    checks = [check(f"done:{name}", found, "Its files were read again.") for name, found in defects.items()]
    issues = [f"{name}: {defect}" for name, found in defects.items() for defect in found]
    checks.append(check("c1", issues, "Every packet matches its files."))

    reported = set(findings_in("\n".join(data_in(prompt, "synthesis").values())))
    handed_off = {finding for text in handoffs.values() for finding in findings_in(text)}
    differing = reported ^ handed_off
    defects["synthesis"] = sorted(
        f"report and handoffs differ on {finding.path}:{finding.line}" for finding in differing
    )
    checks.append(check("c2", defects["synthesis"], f"Both hold the same findings: {len(reported)}."))
    at_fault = [name for name, found in defects.items() if found]
    status, issues = "failed" if at_fault else "passed", issues + defects["synthesis"]
    return json.dumps({"status": status, "failedPacketIds": at_fault, "checks": checks, "issues": issues})


def main() -> None:
    prompt = sys.stdin.buffer.read().decode(errors="replace")
    stage = os.environ["OKSTRA_CALL_STAGE"]
    emit(type="progress", stage=stage)
    replies: dict[str, Callable[[], str]] = {
        "plan": plan,
        "packet": lambda: handoff(os.environ["OKSTRA_CALL_PACKET_ID"], "--careless" in sys.argv),
        "synthesis": lambda: synthesis(prompt),
        "verify": lambda: verdict(prompt),
    }
    if stage in replies:
        emit(type="result", text=replies[stage](), usage={"inputTokens": 0, "outputTokens": 0, "costUsd": 0})
    else:
        emit(type="error", message=f"The demo has no rules for {stage}.", **{"class": "bad_invocation"})


if __name__ == "__main__":
    main()
