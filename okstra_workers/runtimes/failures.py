"""Read an error class and a reset time out of a CLI's words."""

import math
import re
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from okstra_workers.model.calls import PlanUse
from okstra_workers.model.codes import ErrorClass
from okstra_workers.runtimes.values import as_amount

LIMITS = (ErrorClass.RATE_LIMIT, ErrorClass.USAGE_LIMIT)
MAX_MESSAGE_LENGTH = 2000

_STATUS = r"(?:status|error|http)(?: code)?:? "
# These never pass by waiting a moment, though they often come with a rate limit's status and code.
_TOO_LARGE_FOR_THE_LIMIT = r"request too large for .{0,200}\bon (?:\w+ )?tokens per"
_NOT_PAID_FOR = (
    r"spend(?:ing)?[ _](?:limit|cap)|(?:reached|hit) your (?:specified |workspace )*api usage limit"
    r"|billing[ _]hard[ _]limit|budget has been exceeded|(?:organization|project)_usage_limit"
    r"|(?:out of|draws? from(?: your)?|requires) (?:extra usage|usage credits)"
    r"|(?:extra usage|usage credits) (?:is |are )?required|no credits remaining|credit_balance_exhausted"
    r"|with your chatgpt plan, upgrade|usage_not_included"
)
_ON_ONE_MODEL = (
    r"\bmodel: ?\w"
    r"|rate limit reached for (?:model )?\S*\d\S* (?:\(for limit \S+\) )?in (?:organization|project)"
    r"|(?:hit|reached) your (?:weekly )?(?:opus|sonnet|haiku|fable)\b|\b(?:opus|sonnet) weekly limit"
    r"|switch to another model|(?:on|for) this model|per[ _]?model"
)
# The first match wins: codex says "stream disconnected" before many a more exact cause.
_PHRASES = (
    (ErrorClass.USAGE_LIMIT, r"usage limit|hit your [\w -]{0,20}limit|(?:weekly|session|hour) limit"),
    (ErrorClass.NO_CREDIT, rf"quota exceeded|current quota|credit balance|out of credits|{_STATUS}402"),
    (ErrorClass.RATE_LIMIT, rf"rate.limit|too many requests|{_STATUS}429"),
    (
        ErrorClass.CONTEXT_TOO_LONG,
        r"prompt is too long|ran out of room|context (?:window|length)|exceeds the maximum length"
        rf"|input exceeds|request too large|{_STATUS}413",
    ),
    (ErrorClass.MAX_TOKENS, r"max_output_tokens|output token maximum"),
    (ErrorClass.REFUSAL, r"content_filter|usage polic|flagged"),
    (
        ErrorClass.AUTH,
        rf"{_STATUS}40[13]|unauthorized|not logged in|(?:invalid|incorrect) api key"
        r"|refresh token|(?:log|sign) in again",
    ),
    (ErrorClass.UNKNOWN_MODEL, r"model_not_found|model\b.{0,80}(?:does not exist|not found|not supported)"),
    (ErrorClass.OVERLOADED, rf"overloaded|at capacity|{_STATUS}(?:503|529)"),
    (ErrorClass.SERVER_ERROR, rf"high demand|internal server error|{_STATUS}5\d\d"),
    (ErrorClass.CONNECTION, r"disconnected|connection|timed out|error sending request|unable to connect"),
    (
        ErrorClass.BAD_INVOCATION,
        r"unknown option|unexpected argument|invalid value|is invalid|error loading config"
        r"|unknown (?:feature|config)"
        rf"|trusted directory|invalid_request_error|not a valid json schema|{_STATUS}4\d\d",
    ),
)
_CUE = r"(?:try again|retry|resets?|regain access)"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = r"ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
_SPAN = rf"(\d{{1,9}}(?:\.\d+)?) ?({_UNIT})(?![a-z])"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_MONTH = rf"(?:{'|'.join(_MONTHS)})[a-z]*\.?"
_DAY = r"\d\d?(?![\d:]|\s?[ap]m)(?:st|nd|rd|th)?"
_MOMENT = re.compile(
    rf"{_CUE}(?: at| on| after)? (?:(?P<tomorrow>tomorrow),? ?"
    rf"|(?P<weekday>{'|'.join(_WEEKDAYS)})(?:[a-z]*day)?\b,? ?)?"
    rf"(?:(?P<date>\d{{4}}-\d\d-\d\d|(?:{_MONTH} {_DAY}|{_DAY} {_MONTH})(?:,? \d{{4}})?),? ?)?"
    r"(?:(?:at )?(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m)"
    r"(?::(?P<minute>\d\d)(?::(?P<second>\d\d))?)?\s?(?P<half>[ap]m)?)?"
    r"(?: ?\(?(?P<zone>UTC|GMT|\w+/[\w/+-]+))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Failure:
    error_class: ErrorClass
    message: str
    retry_at: float | None = None
    model_only: bool = False
    """Whether a limit is on the call's model alone."""
    avoided_overage: bool = False
    """Whether we stopped the call, and the vendor would have gone on for money."""


def lasting_class_in(message: str, reset: object = None) -> ErrorClass | None:
    """For words that say more than any status or code. What is not paid for is a limit if it has a reset."""
    if re.search(_TOO_LARGE_FOR_THE_LIMIT, message, re.IGNORECASE):
        return ErrorClass.CONTEXT_TOO_LONG
    if re.search(_NOT_PAID_FOR, message, re.IGNORECASE):
        ends = timestamp(reset) or reset_time_in(message, time.time())
        return ErrorClass.USAGE_LIMIT if ends else ErrorClass.NO_CREDIT
    return None


def class_in(message: str) -> ErrorClass | None:
    return lasting_class_in(message) or first_match(_PHRASES, message)


def first_match(phrases: Sequence[tuple[ErrorClass, str]], message: str) -> ErrorClass | None:
    return next((error_class for error_class, phrase in phrases if re.search(phrase, message, re.I)), None)


def failure_of(error_class: ErrorClass, message: str, reset: object = None) -> Failure:
    message = message.strip()[:MAX_MESSAGE_LENGTH]
    retry_at = (timestamp(reset) or reset_time_in(message, time.time())) if error_class in LIMITS else None
    model_only = error_class in LIMITS and bool(re.search(_ON_ONE_MODEL, message, re.IGNORECASE))
    return Failure(error_class, message, retry_at, model_only)


def overage_failure(name: str, plan_use: Sequence[PlanUse], share: float = 1) -> Failure | None:
    """Why a call of that model must stop before its next turn, if it may not pay for overage."""
    spent = [
        use
        for use in plan_use
        if use.in_overage or ((use.used or 0) >= share and (use.resets_at or math.inf) > time.time())
    ]
    if not spent:
        return None
    # A pause of the whole account comes first. Once it is over, a model's own shows again.
    use = max(spent, key=lambda use: (not use.model_only, use.resets_at or 0))
    message = (
        f"The subscription's allowance ({use.window}) is used up, and further use would be paid overage. "
        f"To pay for that, set models.{name}.allow_overage."
    )
    return Failure(ErrorClass.USAGE_LIMIT, message, use.resets_at, use.model_only, avoided_overage=True)


def exit_failure(exit_code: int, stderr: str) -> Failure:
    """For a program that ended without a final event."""
    words = f": {last}" if (last := stderr.strip()[-MAX_MESSAGE_LENGTH // 2 :]) else "."
    if exit_code < 0:
        name = signal.strsignal(-exit_code) or "unknown"
        return Failure(ErrorClass.KILLED, f"The program was ended by signal {-exit_code} ({name}){words}")
    if exit_code == 0:
        return Failure(ErrorClass.TRUNCATED_OUTPUT, f"The program exited without its final event{words}")
    return Failure(ErrorClass.CRASHED, f"The program exited with code {exit_code}{words}")


def timestamp(value: object) -> float | None:
    """From seconds or milliseconds since the epoch, or from RFC 3339."""
    if isinstance(value, str):
        with suppress(ValueError, OverflowError, OSError):
            return timestamp(float(value) if value.isdigit() else datetime.fromisoformat(value).timestamp())
    if isinstance(value, int | float) and 1e11 < value < 1e14:
        return value / 1000
    return as_amount(value)


def reset_time_in(message: str, now: float) -> float | None:
    """Understands "try again in 2s", "resets 3pm (Europe/Paris)", "regain access on 2027-01-01"."""
    if stamp := re.search(
        rf"(?:\||{_CUE} (?:at |on |after )?)(\d{{10,13}}|\d{{4}}-\d\d-\d\dT[\d:.+Z-]*[\dZ])", message, re.I
    ):
        return timestamp(stamp[1])
    if wait := re.search(rf"{_CUE} (?:in|after) ((?:{_SPAN}(?:,? and |,? )?)+)", message, re.I):
        spans = re.findall(_SPAN, wait[1].lower())
        return now + sum(float(amount) * _seconds_in(unit) for amount, unit in spans)
    for moment in _MOMENT.finditer(message):
        if any(moment[part] for part in ("tomorrow", "weekday", "date", "hour")):
            with suppress(ValueError, OverflowError):
                return _next_time(moment, now)
    return None


def _seconds_in(unit: str) -> float:
    return _UNIT_SECONDS["ms" if unit.startswith(("ms", "milli")) else unit[0]]


def _zone(name: str | None) -> tzinfo | None:
    """None is this machine's zone, which the CLI shares."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name) if name else None
    return None


def _next_time(words: re.Match[str], now: float) -> float:
    """A day without a time means its start."""
    hour = int(words["hour"] or 0)
    if words["half"]:
        hour = hour % 12 + (12 if words["half"].lower() == "pm" else 0)
    today = datetime.fromtimestamp(now, _zone(words["zone"]))
    minute, second = int(words["minute"] or 0), int(words["second"] or 0)
    moment = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
    if words["date"]:
        return datetime.combine(_day(words["date"], today), moment.timetz()).timestamp()
    if words["weekday"]:
        moment += timedelta(days=(_WEEKDAYS.index(words["weekday"].lower()) - today.weekday()) % 7)
    elif words["tomorrow"]:
        moment += timedelta(days=1)
    # Seconds are seldom shown, so a time just past means "any moment now", not the next one.
    if moment < today - timedelta(minutes=5):
        moment += timedelta(days=7 if words["weekday"] else 1)
    return moment.timestamp() if moment > today else now + 60


def _day(text: str, today: date) -> date:
    if not (name := re.search("|".join(_MONTHS), text.lower())):
        return date.fromisoformat(text)
    month = _MONTHS.index(name[0]) + 1
    day, *year = map(int, re.findall(r"\d+", text))
    return date(year[0] if year else today.year + (month < today.month - 1), month, day)
