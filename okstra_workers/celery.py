"""What `celery -A okstra_workers` loads."""

import sys

from okstra_workers.contracts.errors import OkstraError
from okstra_workers.contracts.settings_input import load_settings
from okstra_workers.fleet.worker import stock_app

try:
    app = stock_app(load_settings())
except OkstraError as error:
    print(error, file=sys.stderr)
    raise SystemExit(error.exit_code) from None
