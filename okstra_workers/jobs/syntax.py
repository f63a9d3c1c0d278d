"""YAML and JSON, read with every value but null kept as the text that was typed.

The job's models then make numbers and booleans where they expect them, so `no` and `1.10` stay ids.
YAML takes an unquoted ` #` for the start of a comment, even in the middle of a sentence, so words that
would be lost that way are kept or reported.
"""

import json
import re
from contextlib import suppress

import yaml

from okstra_workers.jobs.tree import MERGE_KEY, TOO_DEEP, Tree, Unquoted, Unreadable
from okstra_workers.model.faults import Fault, Location
from okstra_workers.text import pasting_hint

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_STANDARD_TAG = re.compile(r"tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|merge)")
_NUMBER_OR_BOOLEAN = re.compile(
    r"true|True|TRUE|false|False|FALSE|[-+]?((0|[1-9][0-9]*)(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?"
)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]|[^\s{}\[\],:"]+')

# Unicode keeps this character for a program's inner use.
_STAND_IN = "\ufdd0"
_NUMBER_SIGN = re.compile(r"(?<=\S )#(?=\d)")
_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_COMMENT_OR_END = re.compile(r"[ \t]*(#|$)")
_PLAIN_COMMENT = re.compile(r"(\t|[ \t]{2})[ \t]*#+(\s|$)|[ \t]*#+\s*$")
_SENTENCES = {
    *("task", "objective", "criteria", "inputs", "title", "description", "pattern", "const", "enum"),
    *("donewhen", "expectedoutput", "synthesisbrief", "verifierbrief"),
}
_OWN_VALUES = (("labels",), ("foreach", "items"))
_LOST_WORDS = (
    "would lose its words from # on, which YAML takes for a comment; "
    "put the text in quotes or, for a comment, write two spaces before the # and one after"
)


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
    if _STAND_IN not in text and _NUMBER_SIGN.search(text):
        with suppress(Unreadable):  # where no text can stand, as in `packets: #1 first`, it is a comment
            return _parsed(text, hide_number_signs=True)
    return _parsed(text, hide_number_signs=False)


def _parsed(text: str, *, hide_number_signs: bool) -> Tree:
    """With its sign hidden, the parser reads `issue #123` as text."""
    tree, lines = Tree(), _LINE_BREAK.split(text) if "#" in text else []
    try:
        for event in yaml.parse(_NUMBER_SIGN.sub(_STAND_IN, text) if hide_number_signs else text, _LOADER):
            if isinstance(event, yaml.ScalarEvent):
                event.value = event.value.replace(_STAND_IN, "#") if hide_number_signs else event.value
                _keep_words(tree, event, lines)
            _take(tree, event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_fault(error, text) from None
    except (ValueError, OverflowError):  # only without libyaml
        raise Unreadable("not valid YAML: an escape names no character") from None
    return tree


def _keep_words(tree: Tree, event: yaml.ScalarEvent, lines: list[str]) -> None:
    if event.style or not (start := event.start_mark) or not (end := event.end_mark):
        return
    # As in `criteria: #1 matters most`, which the parser joins with the list below it.
    if event.value[:1] == "#" and end.line > start.line and lines[start.line + 1].lstrip().startswith("- "):
        raise Unreadable("is a comment")
    if comment := _comment_after(lines, end.line, end.column):
        is_number = comment.startswith(" #") and comment[2:3].isdigit()
        if is_number or (_is_sentence(tree.location(), event.value) and not _PLAIN_COMMENT.match(comment)):
            tree.faults.append(Fault(tree.location(), _LOST_WORDS))


def _comment_after(lines: list[str], line: int, column: int) -> str | None:
    """The comment right after a value that ends at that place, with the space before it."""
    own, following = [*lines[line : line + 2], "", ""][:2]
    if not _COMMENT_OR_END.match(own, column):
        return None
    if own[column:].strip():
        return own[column:]
    goes_on = re.match(r"\s*#\d", following) and _indent(following) > _indent(own)
    return following if goes_on else None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_sentence(location: Location, value: str) -> bool:
    keys = tuple(step.replace("_", "").lower() for step in location if isinstance(step, str))
    if keys[:-1] in _OWN_VALUES:
        return not value or value.isalpha() or " " in value  # `./api` and `1.10` start no sentence
    return bool(keys) and keys[-1] in _SENTENCES


def _take(tree: Tree, event: yaml.Event) -> None:
    line = event.start_mark.line + 1 if event.start_mark else 1
    tag = getattr(event, "tag", None)
    if tag and not _STANDARD_TAG.fullmatch(tag):
        raise Unreadable("YAML tags are not supported; text that starts with ! needs quotes", line)
    if tree.data is not None and isinstance(event, yaml.ScalarEvent | yaml.CollectionStartEvent):
        # A closing --- starts an empty document.
        if isinstance(event, yaml.CollectionStartEvent) or _scalar_of(event) is not None:
            raise Unreadable("a second document starts here; a file holds one job", line)
    elif isinstance(event, yaml.ScalarEvent):
        tree.scalar(_scalar_of(event), line, event.anchor)
    elif isinstance(event, yaml.CollectionStartEvent):
        tree.open({} if isinstance(event, yaml.MappingStartEvent) else [], line, event.anchor)
    elif isinstance(event, yaml.CollectionEndEvent):
        tree.close()
    elif isinstance(event, yaml.AliasEvent):
        tree.alias(str(event.anchor), line)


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
