import codecs

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from okstra_workers.model.errors import InvalidInput
from okstra_workers.text import decode, encoding_of

TEXTS = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"))
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}


def read_as_table(content):
    return decode(content, "", encoding=encoding_of(content, or_windows_1252=True))


@settings(derandomize=True, deadline=None)
@given(TEXTS)
@example("name\n£3\n")
@example('name,id\n"€5",007\n')
@example("\x1b[31mred\x1b[0m\x1b(B\n" * 300)
@example("+/v8 ~{ab~} # coding: cp1252\né")
def test_unicode_is_never_read_as_anything_else(text):
    for content in [text.encode(), *(mark + text.encode(name) for name, mark in MARKS.items())]:
        assert decode(content, "") == read_as_table(content) == text


@pytest.mark.parametrize(
    "text",
    [
        "name\né\n",
        "Artikel;Preis\nStuhl;12,50 €\nTür;99,00 €\n",
        "nom;ville\nÉlodie;Besançon\nHélène;Orléans\n",
        "NAME;ORT\nMÜLLER;KÖLN\n",
        "name;id\n" + "plain;1\n" * 3000 + "São João;2\n",
    ],
    ids=range(5),
)
def test_windows_1252_is_read_only_where_it_is_asked_for(text):
    assert read_as_table(text.encode("cp1252")) == text
    with pytest.raises(InvalidInput, match="is not UTF-8 text; save the file as UTF-8"):
        decode(text.encode("cp1252"), "")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    "text", ["task: Review it\n", "task: 이 파일을 검토해 주세요\n", "# 검토\ntask: Review the code\n"]
)
def test_utf_16_without_a_mark_is_read_where_it_can_be_told(text, encoding):
    assert decode(text.encode(encoding), "") == text


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        ("검토".encode("utf-16-le"), "line 1: is not UTF-8"),
        ("task: x".encode("utf-16")[:-1], "line 1: is not UTF-8"),
        (b"a\nb\0", "line 2: holds a NUL"),
        (b"a\r\nb\r\n\x81", "line 3: is not UTF-8"),
    ],
)
def test_what_is_no_text_is_refused_with_its_line(content, problem):
    with pytest.raises(InvalidInput, match=problem):
        decode(content, "")
