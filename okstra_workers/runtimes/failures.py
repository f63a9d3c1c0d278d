"""Read an error class and a reset time out of a CLI's words."""

import re
import signal
import time
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from okstra_workers.contracts.codes import ErrorClass
from okstra_workers.runtimes.reader import Failure
from okstra_workers.runtimes.values import as_amount

LIMITS = (ErrorClass.RATE_LIMIT, ErrorClass.USAGE_LIMIT)
MAX_MESSAGE_LENGTH = 2000

_STATUS = r"(?:status|error|http)(?: code)?:? "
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
_CUE = r"(?:try again|retry|resets?)"
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_UNIT = r"ms|milliseconds?|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?"
_SPAN = rf"(\d{{1,9}}(?:\.\d+)?) ?({_UNIT})(?![a-z])"
_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_CLOCK = (
    rf"{_CUE} (?:at |on )?(?:(?P<month>{'|'.join(_MONTHS)})[a-z]* (?P<day>\d\d?)(?:st|nd|rd|th)?,? "
    r"(?:(?P<year>\d{4}),? )?(?:at )?)?"
    r"(?P<hour>\d\d?)(?=:\d\d|\s?[ap]m)(?::(?P<minute>\d\d))?\s?(?P<half>[ap]m)?"
    r"(?: \(?(?P<zone>UTC|\w+/[\w/+-]+))?"
)


def class_in(message: str) -> ErrorClass | None:
    return next((found for found, phrase in _PHRASES if re.search(phrase, message, re.IGNORECASE)), None)


def failure_of(error_class: ErrorClass, message: str, reset: object = None) -> Failure:
    message = message.strip()[:MAX_MESSAGE_LENGTH]
    retry_at = (timestamp(reset) or reset_time_in(message, time.time())) if error_class in LIMITS else None
    return Failure(error_class, message, retry_at)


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
    """Understands "try again in 2s", "resets 3pm (Europe/Paris)", "try again at Jan 2nd, 2027 9:05 AM"."""
    if stamp := re.search(
        rf"(?:\||{_CUE} (?:at )?)(\d{{10,13}}|\d{{4}}-\d\d-\d\dT[\d:.+Z-]*[\dZ])", message, re.I
    ):
        return timestamp(stamp[1])
    if wait := re.search(rf"{_CUE} (?:in|after) ((?:{_SPAN}(?:,? and |,? )?)+)", message, re.I):
        spans = re.findall(_SPAN, wait[1].lower())
        return now + sum(float(amount) * _seconds_in(unit) for amount, unit in spans)
    if clock := re.search(_CLOCK, message, re.I):
        with suppress(ValueError):
            return _next_time(clock, now)
    return None


def _seconds_in(unit: str) -> float:
    return _UNIT_SECONDS["ms" if unit.startswith(("ms", "milli")) else unit[0]]


def _zone(name: str | None) -> tzinfo | None:
    """None is this machine's zone, which the CLI shares."""
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name) if name else None
    return None


def _next_time(clock: re.Match[str], now: float) -> float:
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"].lower() == "pm" else 0)
    today = datetime.fromtimestamp(now, _zone(clock["zone"]))
    moment = today.replace(hour=hour, minute=int(clock["minute"] or 0), second=0, microsecond=0)
    if clock["month"]:
        month = _MONTHS.index(clock["month"].lower()) + 1
        year = int(clock["year"] or today.year + (month < today.month - 1))
        return moment.replace(year=year, month=month, day=int(clock["day"])).timestamp()
    # Seconds are not shown, so a time just past means "any moment now", not tomorrow.
    if moment < today - timedelta(minutes=5):
        moment += timedelta(days=1)
    return moment.timestamp() if moment > today else now + 60
