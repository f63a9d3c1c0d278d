"""YAML and JSON, read with every value but null kept as the text that was typed.

The job's models then make numbers and booleans where they expect them, so `no` and `1.10` stay ids.
"""

import json
import re
from contextlib import suppress

import yaml

from okstra_workers.jobs.tree import MERGE_KEY, TOO_DEEP, Tree, Unquoted, Unreadable
from okstra_workers.jobs.yaml_comments import LOST_WORDS, Comments, hide_number_signs, may_be_words
from okstra_workers.model.faults import Fault
from okstra_workers.text import pasting_hint

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|merge)")
_NUMBER_OR_BOOLEAN = re.compile(
    r"true|True|TRUE|false|False|FALSE|[-+]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]|[^\s{}\[\],:"]+')


def read_tree(text: str, *, json_only: bool = False) -> Tree:
    if json_only or text.lstrip().startswith("{"):
        try:
            json.loads(text, parse_int=str, parse_float=str)
        except RecursionError:
            raise Unreadable(TOO_DEEP) from None
        except json.JSONDecodeError as error:
            if json_only:
                raise json_fault(error, "remove the comment, or write the job in YAML") from None
        else:
            return _json_tree(text)
    return _yaml_tree(text)


def json_fault(error: json.JSONDecodeError, on_comment: str) -> Unreadable:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    hint = pasting_hint(error.doc, error.lineno)
    if after.startswith(("//", "/*", "#")):
        hint = on_comment
    elif before.endswith(",") and after.startswith(("}", "]")):
        hint = "remove the comma before the closing bracket"
    return Unreadable(f"not valid JSON: {hint or error.msg} (column {error.colno})", error.lineno)


def _json_tree(text: str) -> Tree:
    """A second pass over valid JSON, since the json module gives no lines."""
    tree, line = Tree(), 1
    for match in _JSON_TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
        elif token in ("{", "["):
            tree.open({} if token == "{" else [], line)
        elif token in ("}", "]"):
            tree.close()
        elif token[0] == '"':
            tree.scalar(json.loads(token) if "\\" in token else token[1:-1], line)
        else:
            tree.scalar(_unquoted(token), line)
    return tree


def _yaml_tree(text: str) -> Tree:
    if bad := yaml.reader.Reader.NON_PRINTABLE.search(text):
        message = f"holds the control character U+{ord(bad[0]):04X}; remove it"
        raise Unreadable(message, text.count("\n", 0, bad.start()) + 1)
    if (hidden := hide_number_signs(text)) != text:
        with suppress(Unreadable):  # where no text can stand, as in `packets: #1 first`, it is a comment
            return _parsed(hidden, Comments(text, hidden))
    return _parsed(text, Comments(text, text))


def _parsed(text: str, comments: Comments) -> Tree:
    tree = Tree()
    try:
        for event in yaml.parse(text, Loader=_LOADER):
            if isinstance(event, yaml.ScalarEvent):
                _keep_words(tree, event, comments)
            _take(tree, event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except (ValueError, OverflowError):  # only without libyaml
        raise Unreadable("not valid YAML: an escape names no character") from None
    return tree


def _keep_words(tree: Tree, event: yaml.ScalarEvent, comments: Comments) -> None:
    event.value = comments.restored(event.value)
    if not event.style and (start := event.start_mark) and (end := event.end_mark):
        if comments.heads_a_list(event.value, start.line, end.line):
            raise Unreadable("is a comment")
        comment = comments.after(end.line, end.column)
        if comment and may_be_words(comment, tree.location(), event.value):
            tree.faults.append(Fault(tree.location(), LOST_WORDS))


def _take(tree: Tree, event: yaml.Event) -> None:
    line = event.start_mark.line + 1 if event.start_mark else 1
    tag = getattr(event, "tag", None)
    if tag and not _STANDARD_TAG.fullmatch(tag):
        raise Unreadable("YAML tags are not supported; text that starts with ! needs quotes", line)
    if isinstance(event, yaml.ScalarEvent):
        value = _scalar_of(event)
        if value is None and tree.data is not None:
            return  # a closing --- starts an empty document
        _require_one_document(tree, line)
        tree.scalar(value, line, event.anchor)
    elif isinstance(event, yaml.CollectionStartEvent):
        _require_one_document(tree, line)
        tree.open({} if isinstance(event, yaml.MappingStartEvent) else [], line, event.anchor)
    elif isinstance(event, yaml.CollectionEndEvent):
        tree.close()
    elif isinstance(event, yaml.AliasEvent):
        tree.alias(str(event.anchor), line)


def _require_one_document(tree: Tree, line: int) -> None:
    if tree.data is not None:
        raise Unreadable("a second document starts here; a file holds one job", line)


def _scalar_of(event: yaml.ScalarEvent) -> object:
    if event.style or (event.tag or "").endswith(":str"):
        return event.value
    if event.value == "<<":
        return MERGE_KEY
    return _unquoted(event.value)


def _unquoted(text: str) -> str | None:
    if text in _NULLS:
        return None
    return Unquoted(text) if _NUMBER_OR_BOOLEAN.fullmatch(text) else text


def _syntax_fault(error: yaml.MarkedYAMLError, text: str) -> Unreadable:
    """The parser's own message would quote the line, which may hold a secret."""
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"not valid YAML: {error.problem}"
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context} from line {error.context_mark.line + 1}"
    if hint := pasting_hint(text, line):
        message += f"; {hint}"
    elif re.match(r" *\t", "".join(text.split("\n")[line - 1 : line])):
        message += "; indent with spaces, not tabs"
    elif "mapping values" in message:
        message += "; check the indentation, and put quotes around text that holds a colon"
    elif "escape" in message or "hexdecimal" in message:
        message += "; put single quotes around text that holds a backslash"
    elif "cannot start any token" in message or "alias" in f"{message} {error.context}":
        message += "; put quotes around text that starts with a symbol"
    elif "flow" in (error.context or "") and re.search(r" #|[\w/.]\{", text):
        message += "; inside brackets, put quotes around text that holds a # or a brace"
    return Unreadable(message, line)
