"""A Celery producer that knows nothing of this package. It reads messages, and prints results."""

import importlib.util
import json
import sys

from celery import Celery

assert importlib.util.find_spec("okstra_workers") is None
app = Celery(broker=sys.argv[1], backend=sys.argv[1])
for line in sys.stdin:
    result = app.send_task("okstra.submit", queue="okstra.control", **json.loads(line))
    try:
        print(json.dumps([result.id, result.get(timeout=60)]), flush=True)
    except ValueError as error:
        print(json.dumps([result.id, f"ValueError: {error}"]), flush=True)
