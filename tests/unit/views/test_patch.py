"""A patch as HTML: its files, its lines and its pages."""

import html
import re

import pytest

from okstra_workers.views.patch import page_html, patch_html, totals_html
from okstra_workers.views.patch_files import Patch, Place


def edit(body, path="a.py", head="index 1..2 100644\n"):
    return f"diff --git a/{path} b/{path}\n{head}--- a/{path}\n+++ b/{path}\n{body}"


def new_file(lines, path="a.py"):
    body = "".join(f"+{line}\n" for line in lines)
    return edit(f"@@ -0,0 +1,{len(lines)} @@\n{body}", path, "new file mode 100644\nindex 0..2\n")


def plain(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def rows(markup):
    """Each line's numbers and sign, and its text."""
    found = re.findall(r'data-n="([^"]*)">(.*)\n', markup)
    return [(" ".join(numbers.split()), plain(text)) for numbers, text in found]


def every_page(text):
    patch, pages, start = Patch(text), [], Place()
    while start:
        page = patch.page(start)
        pages.append(page_html(patch, page, lambda place: f"?file={place.file}"))
        start = page.following
    return pages


def test_lines_are_numbered_even_if_they_look_like_headers():
    body = "@@ -7,3 +9,3 @@ def f():\n same\n--- a/x\n+++ b/x\n diff --git a/y b/y\n"
    shown = patch_html(edit(body + "@@ -40 +42,0 @@\n-@@ -1 +1 @@\n"))
    assert rows(shown) == [
        ("7 9", "same"),
        ("8 -", "-- a/x"),
        ("10 +", "++ b/x"),
        ("9 11", "diff --git a/y b/y"),
        ("40 -", "@@ -1 +1 @@"),
    ]
    assert plain(shown).startswith("a.py  +1 \N{MINUS SIGN}2@@ -7,3 +9,3 @@ def f():")


@pytest.mark.parametrize(
    ("rest", "said"),
    [
        ("new file mode 100644\nindex 0..e69de29\n", "f new empty file"),
        ("new file mode 100755\n@@ -0,0 +1 @@\n+x\n", "f new executable +1"),
        ("deleted file mode 100644\n@@ -1 +0,0 @@\n-x\n", "f deleted file \N{MINUS SIGN}1"),
        ("new file mode 120000\n@@ -0,0 +1 @@\n+to\n", "f new symbolic link +1"),
        ("index 1..2 120000\n@@ -1 +1 @@\n-a\n+b\n", "f symbolic link +1"),
        ("old mode 100644\nnew mode 100755\n", "f now executable"),
        ("old mode 100755\nnew mode 100644\n", "f no longer executable"),
        ("similarity index 100%\nrename from test_a.py\nrename to b c\n", "test_a.py → b c test renamed"),
        ("index 1..2 100644\nGIT binary patch\nliteral 2048\nzcmV\n\n", "f binary or not UTF-8, 2.0 KB"),
        ("index 1..2 100644\nBinary files a/f and b/f differ\n", "f binary or not UTF-8"),
    ],
)
def test_a_change_is_said_in_words(rest, said):
    shown = patch_html(f"diff --git a/f b/f\n{rest}")
    assert plain(shown).startswith(said) and "zcmV" not in shown


@pytest.mark.parametrize(
    ("quoted", "path"),
    [(r"caf\303\251.py", "café.py"), (r"a\"b\nc", r'a"b\nc'), (r"\377\033", r"\xff\x1b"), ("<img>", "<img>")],
)
def test_a_quoted_path_is_read(quoted, path):
    shown = patch_html(f'diff --git "a/{quoted}" "b/{quoted}"\nnew file mode 100644\n')
    assert plain(shown).startswith(f"{path} new") and "<img" not in shown


def test_what_would_be_hidden_is_spelt_out():
    shown = patch_html(new_file(["<script>\x1b[2J", "a\u202eb\u200b\U000e0041", "one\rtwo\x0c", "é 漢\t😀"]))
    spelt = [r"<script>\x1b[2J", r"a\u202eb\u200b\U000e0041", r"one\rtwo\x0c", "é 漢\t😀"]
    assert [text for _, text in rows(shown)] == spelt and "<script" not in shown


def test_line_ends_show_only_where_they_differ():
    same = patch_html(edit("@@ -1,2 +1,2 @@\n a\r\n-b\r\n+c\r\n"))
    assert "CRLF line ends" in same and [text for _, text in rows(same)] == ["a", "b", "c"]
    changed = patch_html(edit("@@ -1 +1 @@\n-b\r\n+b\n\\ No newline at end of file\n"))
    assert rows(changed) == [("1 -", r"b\r"), ("1 +", "b")] and "No newline at end of file" in changed


def test_changed_words_are_marked_in_lines_that_are_alike():
    body = "@@ -1,2 +1,2 @@\n-if total < limit:\n-import os\n+if totals <= limit:\n+return None\n"
    assert re.findall("<mark>(.*?)</mark>", patch_html(edit(body))) == ["total &lt;", "totals &lt;="]


@pytest.mark.parametrize("text", ["+first guess\n", "<b>no patch", "diff --git ", edit("@@ -x\n+y"), "\n"])
def test_a_damaged_patch_stays_text(text):
    shown = patch_html(text)
    assert "<b>" not in shown and all(word in plain(shown) for word in re.findall("guess|no patch", text))


def test_numbers_go_on_from_page_to_page():
    hunks = (f"@@ -{n}001,400 +{n}501,400 @@\n" + " same\n-old\n+new\n" * 200 for n in range(1, 9))
    text = edit("".join(hunks))
    pages = every_page(text)
    assert len(pages) > 1 and [row for page in pages for row in rows(page)] == rows(patch_html(text))
    assert "This file goes on." in pages[0] and "Continued from the page before." in pages[1]


@pytest.mark.parametrize(
    "files",
    [
        {f"src/{n}.py": ["x"] for n in range(400)},
        {"lines": [""] * 9_000},
        {"line": ["first", "@@ -1 +1 @@ word " * 30_000, "last"]},
        {"escapes": ["&\U000e0041" * 30_000]},
        {f"{n}{'&' * 2_000}": ["x"] for n in range(100)},
    ],
    ids=["files", "lines", "line", "escapes", "paths"],
)
def test_pages_are_light_and_hold_all_of_the_patch(files):
    pages = every_page("".join(new_file(lines, path) for path, lines in files.items()))
    assert len(pages) > 1 and max(len(page.encode()) for page in pages) < 250_000
    found = [row for page in pages for row in rows(page)]
    whole = "".join(line for lines in files.values() for line in lines)
    assert "".join(text for _, text in found) == whole.replace("\U000e0041", r"\U000e0041")
    assert found[-1][0] == f"{len([*files.values()][-1])} +"


def test_the_list_leads_to_a_file_on_another_page():
    first, *_, last = every_page(new_file(["x"] * 4_000, "long") + new_file(["y"], "short"))
    number, anchor = re.search(r'href="\?file=(\d+)#([\w-]+)">short', first).groups()
    assert number == "1" and f'id="{anchor}"' in last


def test_going_back_from_past_the_end_misses_no_line():
    text = "".join(new_file(range(size), f"{n}.py") for n, size in enumerate([1] * 120 + [6_000, 3]))
    patch, seen, start = Patch(text), set(), Place(999, 9)
    while any(start):
        page = patch.page(start)
        seen |= {
            (file.path, p) for _, file, first, last in page.shown for p in file.pieces if first <= p <= last
        }
        start = patch.before(page.start)
    seen |= {(file.path, first) for _, file, first, _ in patch.page().shown}
    assert seen == {(file.path, piece) for file in map(patch.file, range(122)) for piece in file.pieces}
    assert patch.page(Place(120, 999)).shown[0].first == patch.file(120).pieces[-1]


def test_totals_count_lines_that_look_like_headers_and_a_retyped_file_once():
    retyped = edit("@@ -1 +0,0 @@\n-x\n", "f", "deleted file mode 100644\n") + new_file(["to"], "f")
    text = retyped + edit("@@ -1 +1 @@\n--- a/x\n+++ b/x\n") + "diff --git a/e b/e\nnew file mode 100644\n"
    assert plain(totals_html(Patch(text))) == "3 files +2 \N{MINUS SIGN}2"


@pytest.mark.parametrize(("words", "paths"), [("CAFÉ", ["café.py"]), ("b/", ["lib/x.py"]), ("git", [])])
def test_a_search_is_of_the_paths_alone(words, paths):
    quoted = 'diff --git "a/caf\\303\\251.py" "b/caf\\303\\251.py"\nnew file mode 100644\n'
    found = Patch(new_file(["café"], "a.py") + quoted + new_file(["x"], "lib/x.py")).matching(words)
    assert [shown.file.path for shown in found.page().shown] == paths


def test_an_opening_says_so_and_links_to_the_rest():
    text = "".join(new_file(["x"], f"{n}.py") for n in range(30))
    opening = patch_html(text, rest="/all?a=1&b=2", most_bytes=10_000)
    assert (
        0 < len(rows(opening)) < 30 and '<a href="/all?a=1&amp;b=2">Read all of it</a>: 30 files' in opening
    )
    assert "opening" not in patch_html(text, rest="/all")


def test_files_past_the_open_lines_are_folded():
    patch = Patch(new_file(["x"] * 5, "a") + new_file(["x"] * 50, "b") + new_file(["x"], "c"))
    shown = page_html(patch, patch.page(), open_lines=10)
    assert re.findall(r" open><summary><code>(\w)", shown) == ["a", "c"] and len(rows(shown)) == 56
