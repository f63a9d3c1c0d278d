"""What a worker offers, for tests and benchmarks that play one against the ledger."""

import time

from okstra_workers.ledger.records import Advert
from okstra_workers.model.step import ANY_WORKER


def advert_of(staff, worker_id, name, *, slots, lease_ms, pid=1):
    pins = staff.models.values()
    return Advert(
        id=worker_id,
        name=name,
        host="simulated",
        pid=pid,
        scope="",
        slots=slots,
        lease_ms=lease_ms,
        started_at=round(time.time() * 1000),
        offers={ANY_WORKER: ""} | {pin.capability: pin.account for pin in pins},
        model_names={pin.capability: pin.name for pin in pins},
        vendor_models={pin.capability: pin.model_id or pin.name for pin in pins},
        caps={},
        pins={pin.name: pin.model_dump_json() for pin in pins},
    )
