"""Telling the API's URL from Redis's. It imports nothing heavy: every command starts with it."""

from urllib.parse import urlsplit

from okstra_workers.model.errors import InvalidInput

URL_VARIABLE = "OKSTRA_WORKERS_URL"
TOKEN_VARIABLE = "OKSTRA_WORKERS_TOKEN"

_EXAMPLES = "the API's, as in https://okstra.example.com, or Redis's, as in redis://127.0.0.1:6379/0"


def is_api(url: str) -> bool:
    """False for Redis. A URL that is neither is refused, and not repeated: it may hold a password."""
    from okstra_workers.config.settings import REDIS_SCHEMES

    try:
        parts = urlsplit(url)
        if parts.scheme in REDIS_SCHEMES:
            return False
        is_sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_sound = False
    if not is_sound:
        raise InvalidInput(f"The URL is not valid. Give {_EXAMPLES}.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InvalidInput(
            f"The API's URL takes no user, password or query. Put a token in {TOKEN_VARIABLE}."
        )
    return True
