"""Experimental: other tools' files, read as jobs. Only the fields that the documentation maps are known."""


def import_notice(kind: str, ignored: list[str]) -> str:
    left_out = f" These fields were ignored: {', '.join(dict.fromkeys(ignored))}." if ignored else ""
    return f"Imported from {kind} (experimental).{left_out}"
