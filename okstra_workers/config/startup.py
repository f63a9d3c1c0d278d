"""What our own processes do first, so as to start sooner. The library alone does none of it.

Without it, `okstra-workers status` takes 11 to 15% longer.
"""

import gc
import os
import sys

_ALLOCATIONS_A_COLLECTION = 50_000


def start_lean() -> None:
    # Imports make many objects and no garbage, and at the default threshold they are searched many times.
    gc.set_threshold(_ALLOCATIONS_A_COLLECTION, *gc.get_threshold()[1:])
    if not any(name.startswith("OTEL_") for name in os.environ):
        # redis-py loads this wherever it is installed, for metrics that we never turn on.
        sys.modules.setdefault("opentelemetry.sdk.metrics", None)  # type: ignore[arg-type]
