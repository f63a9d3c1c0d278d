import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from okstra_workers.rules.citation_excuses import proposed_files
from okstra_workers.rules.citation_forms import as_citations
from okstra_workers.rules.citations import candidates_for, citations_in
from tests.unit.rules import real_sentences

ROOT = "/tmp/check out/w1"
FILES = [
    *(
        "src/app.py",
        "src/tools.py",
        "src/a/util.py",
        "src/b/util.py",
        "src/_private.py",
        "main.rs",
        "lib/main.rs",
    ),
    *("Makefile", "configure", "bin/redis", "bin/deploy", ".github/ci.yml", ".env", "run.sh", "rules.star"),
    *("docs/my notes.md", "docs/notes (old).md", "文档/说明.md", "docs/हिंदी.md", "web/(shop)/[id].tsx"),
]


def cited(text):
    found = citations_in(text, lambda: FILES, ROOT)
    return [f"{c.path}:{c.line}" + (f"-{c.end_line}" if c.end_line != c.line else "") for c in found]


@pytest.mark.parametrize(
    "frame",
    [
        *("{}", "See {}.", "`{}`", "**{}**", "_{}_", "({})", "[{}]", "[here]({})", "|{}|x|", "```\n{}\n```"),
        *(
            "{}: why",
            "\u201c{}\u201d",
            "<{}>",
            "- {}, then",
            "at={};",
            "so\u2014{}\u2014and",
            "HEAD:{}",
            "'{}'",
        ),
        *('{{"at": "{}"}}', r'{{"why": "bad\n{}\nworse"}}', r'"\"{}\""', "{}:    return 1", "~~{}~~"),
    ],
)
@pytest.mark.parametrize("place", ["src/app.py:12", "src/ghost.py:12", "docs/my notes.md:3-4"])
def test_a_citation_is_found_in_any_frame(frame, place):
    assert cited(frame.format(place)) == [place]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("src/app.py:12\u201320", ["src/app.py:12-20"]),
        ("src/app.py:12:5", ["src/app.py:12"]),
        ("src/app.py:12:5-14:2", ["src/app.py:12-14"]),
        ("src/app.py:12:5-20", ["src/app.py:12"]),
        ("src/app.py:12,15-16, 20.", ["src/app.py:12", "src/app.py:15-16", "src/app.py:20"]),
        ("src/app.py:12, 300 times", ["src/app.py:12"]),
        ("src/app.py:12, 2.5 s", ["src/app.py:12"]),
        ("src/app.py#L12-L20 src/app.py#L3C1-L4C9", ["src/app.py:12-20", "src/app.py:3-4"]),
        ("`src/app.py`:12 app.py:L13", ["src/app.py:12", "src/app.py:13"]),
        ("run.sh:2 ./src/app.py:1 app.py:1 run.sh:2", ["run.sh:2", "src/app.py:1"]),
        (f"{ROOT}/src/app.py:1 file://{ROOT}/run.sh#L2", ["src/app.py:1", "run.sh:2"]),
        (f"/private{ROOT}/docs/my notes.md:1", ["docs/my notes.md:1"]),
        (f"{ROOT}/ghost.py:1", ["./ghost.py:1"]),
        (r"src\tools.py:1 src/\_private.py:2", ["src/tools.py:1", "src/_private.py:2"]),
        ("b/src/app.py:1 src/.../a/util.py:2", ["src/app.py:1", "src/a/util.py:2"]),
        ("a/util.py:1 util.py:2 main.rs:3", ["src/a/util.py:1", "util.py:2", "main.rs:3"]),
        ("Makefile:3 configure:4 bin/deploy:5", ["Makefile:3", "configure:4", "bin/deploy:5"]),
        (".env:1 .github/ci.yml:2 run.sh:80", [".env:1", ".github/ci.yml:2", "run.sh:80"]),
        ("请看文档/说明.md:3和src/app.py:4。", ["文档/说明.md:3", "src/app.py:4"]),
        (json.dumps("文档/说明.md:3"), ["文档/说明.md:3"]),
        ("docs/हिंदी.md:1 notes (old).md:2", ["docs/हिंदी.md:1", "docs/notes (old).md:2"]),
        ("[notes](docs/my%20notes.md#L2)", ["docs/my notes.md:2"]),
        ("src/ghost.py, line 99; `src/ghost.py` (lines 3 to 5)", ["src/ghost.py:99", "src/ghost.py:3-5"]),
        (
            "Line 9 of `src/ghost.py`, lines 1 and 4 in app.py.",
            ["src/ghost.py:9", "src/app.py:1", "src/app.py:4"],
        ),
        (
            "src/ghost.py at line 2, src/ghost.py(3,1), [it](src/ghost.py#L4)",
            [f"src/ghost.py:{n}" for n in "234"],
        ),
        ('  File "src/ghost.py", line 7, in main', ["src/ghost.py:7"]),
        ("**File:** `src/ghost.py`\n**Line:** 9", ["src/ghost.py:9"]),
        (
            "`src/ghost.py` \u2014 line 1; [x](src/ghost.py), around line: 2",
            ["src/ghost.py:1", "src/ghost.py:2"],
        ),
        ("app.py, lines 3, 7 and 9", [f"src/app.py:{n}" for n in "379"]),
        ("app.py line 3 and 25 others; app.py, line 4 - 500 errors", ["src/app.py:3", "src/app.py:4"]),
        ("In ghost.py:9, in the parser.\nx/ghost.py:9: ValueError is lost", ["ghost.py:9", "x/ghost.py:9"]),
        ("(web/(shop)/[id].tsx:7)", ["web/(shop)/[id].tsx:7"]),
    ],
)
def test_forms(text, expected):
    assert cited(text) == expected


@pytest.mark.parametrize(
    "place",
    [
        *("ghost.py:10", "../x.py:1", "ghost/app.py:1", "myapp.py:1", "src/ghost.py:80", "ghost.go:443"),
        *(
            "Dockerfile:2",
            "ghost.star:1",
            "文档/幽灵.md:1",
            "web/[slug]/page.tsx:1",
            "src/app.py:99999999999",
        ),
        *("src/ghost.vb:1", "src/ghost.unheard:1", "self.py:3"),
    ],
)
def test_what_is_invented_comes_back_as_written(place):
    assert cited(f"It is at {place}.") == [place]


@pytest.mark.parametrize(
    "text",
    [
        *("https://example.com/src/app.py:12", "https://example.com/o/r/blob/main/src/app.py#L12"),
        *("example.com:8080", "db.internal:5432", "localhost:6379", "10.0.0.1:80", "[::1]:80", "redis:6379"),
        *("bun.sh:443", "docs.rs:443", "api.example.py:8080", "me@host.sh:2200", "fly.sh:8123/path"),
        *("at 10:30", "2026-01-01T10:30:00Z", "v1.2:3", "16:9", "python:3.11", "library/redis:7", "redis:7"),
        *("ghcr.io/acme/web.js:7", "Node.js:18", "example.com/a.py:3", "org.acme:core:1.2", "retries:3"),
        *("rows[a.c:3]", "x[1:2]", "pkg.module:attr", "{row.c:5}", "{a.py:5d}", "{v:3.2f}", "self.h:2"),
        *("/usr/lib/x.py:3", "/src/app.py:3", "~/x.py:3", r"C:\x\y.py:3", "/tmp/check/src/app.py:3"),
        *(".venv/lib/site-packages/x/y.py:3", '{"src/app.py":3}', "src/app.py: 3 bugs", "acme/app.v2:7"),
        *(
            "the command line 3",
            "orders.csv line 3",
            "app.py, line 87 of the diff",
            "line 3 of the output",
            'File "<string>", line 1',
            "_pytest/python.py:159: in call\n",
        ),
        *('File "requests/api.py", line 59, in get', "\n    at org.junit.Assert.fail(Assert.java:88)"),
    ],
)
def test_what_is_not_a_citation(text):
    assert cited(f"Use {text} here.") == []


def test_files_are_listed_once_and_only_for_a_candidate():
    listings = []
    citations_in(
        "At 10:30, see http://h/a.py:1 on localhost:80: it is 3:1.", lambda: listings.append(1) or []
    )
    assert not listings
    citations_in("a.py:1 b.py:2", lambda: listings.append(1) or [])
    assert listings == [1]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([{"file": "src/ghost.py", "startLine": 2, "end_line": 4}], ["src/ghost.py:2-4"]),
        ({"path": "app.py", "notes": [{"line": 3}, {"lines": "5-6"}]}, ["src/app.py:3", "src/app.py:5-6"]),
        ({"path": "app.py", "lines": [9], "coverage": {"line": 85}}, ["src/app.py:9"]),
        ({"path": "src/new.py", "line": 1, "action": "create"}, []),
        (
            [
                {"path": "src/ghost.py", "lines": 120},
                {"path": "a.py", "line": None},
                {"path": "/v1/x", "line": 3},
            ],
            [],
        ),
    ],
)
def test_fields_of_typed_output(value, expected):
    assert cited(as_citations(f"Here:\n```json\n{json.dumps(value)}\n```")) == expected


@pytest.mark.parametrize(
    ("text", "is_proposed"),
    [
        *(
            (f"{lead} `src/new.py:1`.", True)
            for lead in (
                "Create",
                "Add a new test in",
                "Write the test",
                "I suggest moving it to",
                "Put it in a new module,",
                "- New file:",
            )
        ),
        *(
            (f"{lead} src/new.py:1 leaks.", False)
            for lead in (
                "The new function in",
                "I added a new test in",
                "The PR adds a module",
                "Add a check at",
                "The new file",
            )
        ),
    ],
)
def test_a_file_is_proposed_only_where_it_is_still_to_be_made(text, is_proposed):
    assert ("src/new.py" in proposed_files(text)) == is_proposed


def test_candidates():
    assert candidates_for("util.py", FILES) == ["src/a/util.py", "src/b/util.py"]
    assert candidates_for("./main.rs", FILES) == ["main.rs", "lib/main.rs"]
    assert candidates_for("til.py", FILES) == candidates_for("../util.py", FILES) == []


@pytest.mark.parametrize(
    "unit",
    ["a", "a/", ":1", ",1", "9", "[a]/", "]", "字" * 500 + ":1", "\\n", "a.py:1 ", "line 1 of ", "a line 1"],
)
def test_a_huge_text_of_any_shape_ends(unit):
    """Quadratic time would not end within the suite's timeout."""
    text = "x:1" + unit * (2_000_000 // len(unit.encode()) // (8 if "1" in unit else 1)) + ":1 run.sh:7"
    assert cited(text)[-1] == "run.sh:7"


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"a./:#L1-, \\[](_%字`", "src/app.py", ":12", r"\ud800", r"\u0000"])))
def test_any_text_gives_sound_citations(pieces):
    for each in citations_in("".join(pieces), lambda: FILES, ROOT):
        assert each.path.isprintable()
        assert 1 <= each.line <= each.end_line


def test_no_real_sentence_is_refused():
    drawn = real_sentences.sentences()
    assert sum(not real_sentences.cites_a_file(each) for each in drawn) >= 200
    assert real_sentences.false_refusals(drawn) == []
