"""The field types of `deliver`, which take values as people write them."""

import re
from collections.abc import Mapping
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator

from okstra_workers.model.faults import quoted
from okstra_workers.model.fields import Count, GitRef

_MAX_BRANCH_BYTES = 244  # GitHub's limit of 255 includes refs/heads/
_ITEM_VALUE = re.compile(r"\{\{[^{}]*+\}\}")
# The rules of `git check-ref-format --branch`.
_NOT_IN_A_BRANCH = {
    r"[\x00-\x20\x7f]": "has a space or a control character",
    r"[~^:?*\[\\]|\.\.|@\{|//": "has one of ~ ^ : ? * [ \\ .. @{ //",
    r"\A/|[/.]\Z": "starts with a slash, or ends with a slash or a dot",
    r"(\A|/)\.|\.lock(/|\Z)": "has a part that starts with a dot or ends in .lock",
    r"\A(HEAD\Z|@\Z|refs/|-)": "means something else to git",
}


def as_delivery(value: object) -> object:
    """True stands for a pull request, and false for no delivery. In a file, both arrive as text."""
    if value is None or isinstance(value, Mapping | BaseModel):
        return value
    word = re.sub(r"[\s_-]", "", value.lower()) if isinstance(value, str) else str(value).lower()
    if word in ("true", "yes", "on", "pr", "pullrequest"):
        return {"pullRequest": True}
    if word in ("false", "no", "off", "none", ""):
        return None
    raise ValueError("must be true (a pull request), false, or a map such as {follow: true} or {review: 12}")


def _checked_branch(text: str) -> str:
    name = text.strip().removeprefix("refs/heads/")
    shape = _ITEM_VALUE.sub("x", name)  # each item's name is checked once it is filled in
    for pattern, fault in _NOT_IN_A_BRANCH.items():
        if not shape or re.search(pattern, shape):
            cause = fault if shape else "is empty"
            raise ValueError(f"{quoted(text)} is no branch name, as it {cause}; use one such as fix/dates")
    if len(shape.encode()) > _MAX_BRANCH_BYTES:
        raise ValueError(f"is longer than {_MAX_BRANCH_BYTES} bytes; shorten it")
    return name


def _as_forge_number(value: object) -> object:
    if isinstance(value, str) and "{{" in value:
        raise ValueError("takes no {{name}}; give each number a job of its own")
    if isinstance(value, str) and (found := re.fullmatch(r"\s*+[#!]?(\d{1,16})\s*+", value)):
        return int(found[1])
    if isinstance(value, str | bool):
        raise ValueError("must be its number alone, such as 12")
    return value


BranchName = Annotated[GitRef, AfterValidator(_checked_branch)]
ForgeNumber = Annotated[Count, BeforeValidator(_as_forge_number)]
