"""The lines with which a packet's prompt has the model close its handoff."""

import re

_STATUS = re.compile(r"(?im)^[ \t#*_`-]{0,12}STATUS\W{1,12}(?:COMPLETED|NO.CHANGE)[\s*_`.]*\Z")
_NO_LIMITATIONS = re.compile(r"(?im)^[ \t#*_`-]{0,12}LIMITATIONS\W{1,12}none[\s*_`.\"]*\Z")


def without_sign_off(handoff: str) -> str:
    """For a reader. A limitation stays, and so does a status that tells of trouble."""
    return _NO_LIMITATIONS.sub("", _STATUS.sub("", handoff.rstrip())).rstrip()
