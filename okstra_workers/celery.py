"""What `celery -A okstra_workers` loads."""

import sys

from okstra_workers.config.loading import load_settings
from okstra_workers.model.errors import OkstraError
from okstra_workers.worker.celery.running import stock_app

try:
    app = stock_app(load_settings())
except OkstraError as error:
    print(error, file=sys.stderr)
    raise SystemExit(error.exit_code) from None
