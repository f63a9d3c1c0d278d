"""What a worker tells `celery inspect` and Flower about itself."""

from collections.abc import Callable, Mapping
from typing import Any

from celery.worker import control

from okstra_workers.ledger.connection import hide_password


def _without_secrets(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: "***" if "password" in str(key) else _without_secrets(item) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_without_secrets(item) for item in value]
    if isinstance(value, str):
        return hide_password(value) if "://" in value else value
    return value if isinstance(value, int | float | None) else type(value).__name__


def _discreet(command: Callable[..., Any]) -> Callable[..., Any]:
    return lambda state, **options: _without_secrets(command(state, **options))


def hide_secrets_from_inspection() -> None:
    """Celery's `stats` holds the broker's options and alternative addresses, with their passwords."""
    commands: Any = control
    commands.inspect_command(name="stats", help="Request worker statistics.")(_discreet(commands.stats))
