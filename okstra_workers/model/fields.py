"""Field types that take values as people write them. They know nothing of other fields."""

import re
from collections.abc import Mapping
from functools import cache, lru_cache
from typing import Annotated, Any, TypeGuard, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_snake

T = TypeVar("T")
MAX_VERIFIERS = 16

_SURROGATE = re.compile("[\ud800-\udfff]")
_EXPONENT = re.compile(r"\d+(\.\d+)?[eE]\+?\d{1,2}")
_DIGEST_PATTERN = r"^sha256:[0-9a-f]{64}$"
_CREDENTIALS = re.compile(
    r"\s*+(\w+://[^/@:\[]*:(?!\d+/)[^@]*@|https?://([^/]*@|.*\?)|[^/@:]+:[^/@]+@[^/]+:)", re.I
)


def is_sound_text(text: str) -> bool:
    return "\0" not in text and (text.isascii() or not _SURROGATE.search(text))


def is_filled_text(value: object) -> TypeGuard[str]:
    """For unchecked data. Any other value is left for the model to refuse."""
    return isinstance(value, str) and bool(value.strip()) and is_sound_text(value)


def _as_text(value: object) -> object:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value)
    if isinstance(value, str) and not is_sound_text(value):
        culprit = "a NUL character" if "\0" in value else "half of a Unicode character (a lone surrogate)"
        raise ValueError(f"holds {culprit}; remove it")
    return value


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be blank")
    return text


def _as_number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    if isinstance(value, str) and _EXPONENT.fullmatch(value):
        return float(value)
    return value


def as_list(value: object) -> object:
    """One value stands for a list of one."""
    if isinstance(value, str) and not value.strip():
        return []
    return [value] if isinstance(value, str | int | float | Mapping | BaseModel) else value


def list_in(value: object) -> list[Any]:
    """The list that unchecked data stands for; empty where it is of another shape."""
    items = as_list(value)
    return items if isinstance(items, list) else []


def map_in(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


_snake = lru_cache(to_snake)  # it is asked for several fields of each packet


def key_in(part: Mapping[str, Any], name: str) -> str:
    """Unchecked data may spell a field's name in snake_case."""
    return name if name in part else _snake(name)


def field_in(part: Mapping[str, Any], name: str) -> Any:
    return part.get(key_in(part, name))


AS_TEXT = BeforeValidator(_as_text)
AS_NUMBER = BeforeValidator(_as_number)
AS_LIST = BeforeValidator(as_list)

Text = Annotated[str, AS_TEXT]
Key = Annotated[Text, AfterValidator(_not_blank)]
Filled = Annotated[Key, Field(json_schema_extra={"pattern": r"\S"})]
Many = Annotated[list[T], AS_LIST]
Panel = Annotated[list[Filled], Field(max_length=MAX_VERIFIERS), AS_LIST]

# The upper bounds keep every value exact in Lua and usable as a timeout.
Count = Annotated[int, Field(ge=1, le=10**15), AS_NUMBER]
Amount = Annotated[float, Field(gt=0, le=10**9, allow_inf_nan=False), AS_NUMBER]
AmountOrZero = Annotated[float, Field(ge=0, le=10**9, allow_inf_nan=False), AS_NUMBER]


def _not_an_option(text: str) -> str:
    if text.startswith("-"):
        raise ValueError("must not start with a dash")
    return text


def _checked_repo(url: str) -> str:
    if _CREDENTIALS.match(url):
        raise ValueError("must not carry credentials; remove them, and workers fetch with their own")
    if re.match(r"[\w+.-]+::", url):
        raise ValueError("must be a git URL, not a remote helper")
    return _not_an_option(url)


def is_http_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError:
        return False


def _checked_callback(url: str) -> str:
    if not is_http_url(url) or not url.isprintable() or " " in url or "\\" in url:
        raise ValueError("must be an http or https URL, such as https://example.com/hooks/okstra")
    if "@" in urlsplit(url).netloc:
        raise ValueError("must not carry credentials; remove them, and check each delivery's signature")
    return url


def _checked_digest(text: str) -> str:
    if not re.fullmatch(_DIGEST_PATTERN, text):
        raise ValueError("is not a digest; give sha256: and 64 hex digits, as the upload's reply has them")
    return text


Digest = Annotated[
    str, AfterValidator(_checked_digest), Field(json_schema_extra={"pattern": _DIGEST_PATTERN})
]
RepoUrl = Annotated[Filled, AfterValidator(_checked_repo)]
GitRef = Annotated[Filled, AfterValidator(_not_an_option)]
CallbackUrl = Annotated[Filled, AfterValidator(_checked_callback)]


@cache
def _optional_keys(model: type[BaseModel]) -> frozenset[str]:
    optional = {name: field for name, field in model.model_fields.items() if not field.is_required()}
    return frozenset(optional) | {field.alias for field in optional.values() if field.alias}


class Written(BaseModel):
    """What people write by hand. An optional field that is left empty counts as absent."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_empty(cls, data: object) -> object:
        if not isinstance(data, Mapping):
            return data
        optional = _optional_keys(cls)
        return {key: value for key, value in data.items() if value is not None or key not in optional}
