"""What attachments are called, where calls find them, and which of them go into prompts."""

import re
from collections.abc import Iterable
from pathlib import Path, PurePath

from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.job import Attachment
from okstra_workers.model.listings import MAX_FILE_BYTES
from okstra_workers.text import absolute, decode, read_bytes

MAX_PROMPT_BYTES = 128 * 1024
"""For the text of all of a job's attachments together."""
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19\x1c-\x1f]")  # Logs hold bells, backspaces and colours.


def name_of(attachment: Attachment) -> str:
    return attachment.name or PurePath(attachment.path or "").name


def read_attachment(attachment: Attachment) -> bytes:
    path = Path(absolute(attachment.path or "", Path()))
    data = read_bytes(path, "attachment", MAX_FILE_BYTES)
    if len(data) > MAX_FILE_BYTES:
        raise InvalidInput(
            f"The attachment {path} is over the limit of {MAX_FILE_BYTES // 2**20} MB. Attach a part of it."
        )
    return data


def prompt_texts(contents: Iterable[bytes], used: int = 0) -> list[str | None]:
    """The text of each one that still fits, whole. None for the others."""
    texts: list[str | None] = []
    room = MAX_PROMPT_BYTES - used
    for data in contents:
        text = text_of(data) if len(data) <= 4 * (room + 1) else None
        if text is not None and len(text.encode()) <= room:
            room -= len(text.encode())
            texts.append(text)
        else:
            texts.append(None)
    return texts


def text_of(data: bytes) -> str | None:
    try:
        text = decode(data, "")
    except InvalidInput:
        return None
    return None if _CONTROL.search(text) else text
