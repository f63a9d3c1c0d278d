"""How much new jobs and uploads may take: of Redis, and of their tenant's share."""

from typing import Any

from okstra_workers.ledger.database import present
from okstra_workers.model.errors import LedgerFull, OverLimit
from okstra_workers.model.pins import EVERY_TENANT, Caller

FULL_AT = 0.8
CHECKPOINTS_FULL_AT = 0.85
"""Running calls go on saving for a while where new jobs are refused. The rest is kept for their results."""
DEFAULT_STORED_MB = 8192
_SHARE_OF_REDIS = FULL_AT / 2
_MB = 2**20
_PRUNE = "`okstra-workers prune --older-than 30d`"


def room_of(caller: Caller) -> dict[str, Any]:
    """For the scripts. One who sees every tenant is trusted, and has no limit by default."""
    by_default = caller.max_stored_mb is None and caller.tenant != EVERY_TENANT
    most_mb = DEFAULT_STORED_MB if by_default else caller.max_stored_mb
    share = _SHARE_OF_REDIS if by_default else None
    return present(fullAt=FULL_AT, bytes=most_mb and most_mb * _MB, shareOfRedis=share)


def raise_lack_of_room(answer: dict[str, Any], caller: Caller) -> None:
    if "full" in answer:
        used, limit = answer["full"]
        raise LedgerFull(
            f"Redis is too full to take this job: it uses {used / _MB:.0f} of {limit / _MB:.0f} MiB, "
            f"and the part above {FULL_AT:.0%} is kept so that running work can finish. "
            f"Raise its maxmemory, set store_url, or remove old runs: {_PRUNE}."
        )
    if "overQuota" in answer:
        held, most, of_redis = answer["overQuota"]
        limit = f"{most / _MB:,.0f} MiB" + (f" ({_SHARE_OF_REDIS:.0%} of Redis's memory)" if of_redis else "")
        raise OverLimit(
            f"The runs and uploads of tenant '{caller.owner}' hold {held / _MB:,.0f} MiB, and may hold "
            f"{limit}. Uploads expire within a day, and snapshots and logs after retention_days. "
            f"An operator can raise api.tokens.{caller.token}.max_stored_mb, or free room now: {_PRUNE}.",
            3600,
        )
