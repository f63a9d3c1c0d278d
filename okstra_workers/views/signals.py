"""The words on which a forge or a bot acts, each broken by a character that does not show.

An escape or a code span would not do: bots read the raw text, and a squash makes it a commit message.
"""

import re
from urllib.parse import unquote

BREAK = "\u200b"

_BOT = re.compile(
    r"(?i)[\w-]{1,40}bot(?![a-z])|[\w-]{0,40}\[bot\]|dependabot|renovate|mergify|bors|homu|claude|codex|copilot|"
    r"gemini|cursor|coderabbit|sourcery|greptile|devin|openhands|opencode|jules|sweep|all-contributors|"
    r"github-actions|rust-timer|meeseeks|okstra"
)
_AT = re.compile(r"@(?=\S)")
_ADDRESS = re.compile(
    r"(?a)(?!.*(?://|www\.))[^@]*[A-Za-z0-9]@(?:[A-Za-z0-9-]+\.[A-Za-z]|v?\d+(?![A-Za-z0-9-]))[^@]*"
)
"""A whole word that is an e-mail address, or a name with its version."""
# In code, a bot's name is followed by its command. A decorator, a package's scope and an at-rule are not.
_AT_IN_CODE = re.compile(
    r"(?am)[^\w]|[A-Za-z_][\w-]*+(?:[(./;,\"')]|[ \t]*+(?:$|[=+|-]))|[A-Z][a-z]++\w*+ |"
    r"(?:media|import|use|include|apply|layer|supports|keyframes|font-face|tailwind|mixin|param|returns?|"
    r"throws|type|typedef|see|deprecated|echo|interface|property|if|else|for|each)\b"
)
# Letters after the number do not help, since they may start a link. A colour such as #1a2b3c is left.
_NUMBERED = re.compile(r"(?ai)!(?=\d)|#(?=\d)(?!\d++[a-f][\da-f]*+(?![\w@:]))")
_COLOUR = re.compile(r"#(?:0{3,8}|[1-9][0-9]{5}(?:[0-9]{2})?)(?![0-9])")
_CLOSING = r"(?:clos(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|resolv(?:e[sd]?|ing)|complete[sd]?|reopen(?:s|ed)?)"
_COMMANDS = (
    "approve|assign|autofix|automerge|backport|benchmark|build|cc|cherry-?pick|close|deploy|fast-forward|fix|"
    "format|gemini|hold|improve|label|lgtm|lock|merge|oc|ok-to-test|opencode|publish|rebase|release|reopen|"
    "rerun|retest|revert|review|run|ship|spend|squash|test|trigger|unhold"
)
_LINE_START = r"^(?:[^\S\n]|[>`]|[-*+] |\*\*)*+"
_WORD_END = r"(?![\w/-]|\.\w)"
_SIGNALS = [
    re.compile(f"(?im){pattern}")
    for pattern in (
        # Each ends where the break goes.
        r"(?<![a-z0-9])GH(?=\\?-[0-9])",
        r"/(?:issues|pulls?|discussions|merge_requests)(?=\\?/+[0-9])",
        rf"\b{_CLOSING}:? {{1,9}}(?!UTF|SHA|ISO|RFC|CVE|CWE)(?-i:[A-Z][A-Z0-9]{{1,9}})(?=-[0-9])",
        r"(?<![\w./\"'])#(?=(?:close|done|resolve|comment|time|major|minor|patch)\b)",
        rf"{_LINE_START}/(?=[a-z][\w-]*+{_WORD_END})",
        rf"(?<![\w/.:<~*}})\]\"'-])/(?=(?:{_COMMANDS}){_WORD_END})",
        rf"{_LINE_START}[.!](?=(?:{_COMMANDS}|noop)(?:[ \t]++[^ {{]|[ \t`]*+$))",
        r"\bb(?=ors:?[ \t]++(?:r[+=-]|d[+=]|p=|merge|try|delegate|retry|cancel|single|ping))",
        rf"{_LINE_START}(?:a(?=tlantis (?:apply|plan|unlock|import|state|approve))|r(?=\? |echeck[ \t]*+$))",
        r"\b(?:o(?=k\W{1,3}to\W{1,3}test\b)|(?:re)?t(?=est\W{1,3}this\W{1,3}please))",
        r"\[(?= ?(?:skip|no)[ _-][\w -]{1,30}\]|[\w -]{1,30}[ _-]skip ?\])",
        r"(?<![\w\])])\[(?=(?:auto-?merge|merge|release|deploy|publish|major|minor|patch)\])",
        r"\*NO(?=_CI\*)",
        r"(?:[a-z]-by|okstra-run|skip-checks|change-id|release-as|depends-on|on-behalf-of)(?=[ \t]*+:)",
        r"\+semver(?=:)",
        r"(?-i:BREAKING)(?=[ -]CHANGE)",
        r"<(?=!--\s*+okstra)",
    )
]
_URL = re.compile(r"(?i)(?:(?<=http)|(?<=https)):(?=//(\S{0,2000}))")
_ISSUE_PATH = re.compile(r"(?i)/(?:issues|pulls?|discussions|merge_requests)/+[0-9]")


def _word(word: str, start: int, text: str, *, is_code: bool) -> str:
    is_address = bool(_ADDRESS.fullmatch(word))

    def at(found: re.Match[str]) -> str:
        after, before = start + found.end(), word[: found.start()][-1:]
        is_code_like = is_code and (before.isalnum() or _AT_IN_CODE.match(text, after))
        return "@" if (is_address or is_code_like) and not _BOT.match(text, after) else f"@{BREAK}"

    return _AT.sub(at, word)


def _number(found: re.Match[str]) -> str:
    """No repository has an issue 0, and few have one of six digits."""
    before = found.string[max(found.start() - 40, 0) : found.start()]
    is_colour = _COLOUR.match(found.string, found.start()) and re.search(
        r"(?i)(?:colou?r|background|fill|stroke|solid)[\"']? ?[:=]? ?[\"']?\Z", before
    )
    return found[0] if is_colour else found[0] + BREAK


def _link(found: re.Match[str]) -> str:
    """A link to an issue shows in that issue's history, however its address is spelt."""
    return f"{BREAK}:" if _ISSUE_PATH.search(unquote(found[1]).replace("\\", "")) else ":"


def silenced(text: str, *, is_code: bool = False) -> str:
    """`is_code`: the forge shows it as code, where it mentions nobody, so a decorator can stay as it is."""
    quiet = re.sub(
        r"(?<!\S)[^\s@]*+@\S*+", lambda found: _word(found[0], found.start(), text, is_code=is_code), text
    )
    quiet = _NUMBERED.sub(_number, _URL.sub(_link, quiet))
    for signal in _SIGNALS:
        quiet = signal.sub(rf"\g<0>{BREAK}", quiet)
    return quiet
