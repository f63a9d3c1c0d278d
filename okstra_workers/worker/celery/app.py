"""The Celery app and its settings."""

import os
import re
from typing import Any
from urllib.parse import urlsplit

from celery import Celery
from kombu import Exchange, Queue
from redis.backoff import NoBackoff
from redis.retry import Retry

from okstra_workers.config.settings import Settings
from okstra_workers.ledger.connection import (
    SOCKET_TIMEOUT_SECONDS,
    cause_of,
    hide_password,
    parse_sentinel,
    remedy_for,
    tls_options,
    without_tls_options,
)
from okstra_workers.model.errors import Unreachable
from okstra_workers.worker.celery.internals import connect_to_any_address, guard_reconnects, reconnect_eagerly

CONTROL_QUEUE = "okstra.control"
# Celery prefers these to its settings. Set for another application, they would split the fleet.
_OVERRIDING_VARIABLES = (
    "CELERY_BROKER_URL",
    "CELERY_BROKER_READ_URL",
    "CELERY_BROKER_WRITE_URL",
    "CELERY_RESULT_BACKEND",
)
_NO_RETRY = Retry(NoBackoff(), 0)
_DAY = 24 * 3600
_ORPHANED_QUEUE_SECONDS = 600


def worker_queue(worker_id: str) -> Queue:
    name = f"okstra.worker.{worker_id}"
    # Senders use the nameless exchange, which needs no binding. `expires` clears up after a dead worker.
    # Its messages need no ack, and so no record in the broker: a lost one is a lapsed reservation.
    return Queue(name, Exchange(""), routing_key=name, no_ack=True, expires=_ORPHANED_QUEUE_SECONDS)


def _celery_url(url: str) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    """The URL as Celery spells it, with its transport options and TLS settings."""
    tls = tls_options(url)  # Celery would not check a certificate unless told to
    if url.startswith("sentinel://"):
        address = parse_sentinel(url)
        login = re.match(r"sentinel://([^;?]*@)?", url)
        prefix = login[0] if login else "sentinel://"
        asking = address.sentinel_options | {"retry": _NO_RETRY}
        options = {"master_name": address.master_name, "sentinel_kwargs": asking}
        return ";".join(f"{prefix}{host}:{port}/{address.db}" for host, port in address.hosts), options, tls
    if url.startswith("unix://"):
        return re.sub(r"\bdb=", "virtual_host=", "redis+socket" + url.removeprefix("unix")), {}, None
    if tls and url.startswith("amqps://"):
        tls = {name.removeprefix("ssl_"): value for name, value in tls.items()}
        if tls.pop("check_hostname"):
            # For a list, kombu fills in the host that it connects to.
            tls["server_hostname"] = None if ";" in url else urlsplit(url).hostname
    return without_tls_options(url), {}, tls


def check_broker(app: Celery, url: str) -> None:
    """Celery would wait for ever, and in silence, for a broker that it cannot use."""
    try:
        with app.connection_for_write(connect_timeout=3) as connection:
            connect_to_any_address(connection)
    except Exception as error:  # each transport raises its own kinds
        cause = cause_of(error)
        raise Unreachable(
            f"Cannot use the broker at {hide_password(url)}: {cause}. {remedy_for(cause, 'broker_url')}"
        ) from None


def create_app(settings: Settings) -> Celery:
    assert settings.redis_url, "an embedded worker is given its server's address"
    guard_reconnects()
    for variable in _OVERRIDING_VARIABLES:
        os.environ.pop(variable, None)
    backend, backend_options, backend_tls = _celery_url(settings.redis_url)
    broker, broker_options, broker_tls = _celery_url(settings.broker_url or settings.redis_url)
    if broker.startswith(("redis", "sentinel")):
        broker_options |= {
            "visibility_timeout": 60,
            "socket_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_connect_timeout": SOCKET_TIMEOUT_SECONDS,
            "socket_keepalive": not broker.startswith("redis+socket"),
            "health_check_interval": 5,
        }
    app = Celery("okstra_workers", set_as_current=True, fixups=[])
    app.set_default()  # the pool's threads look tasks up in the default app
    app.conf.update(
        broker_url=broker,
        broker_use_ssl=broker_tls,
        broker_transport_options=broker_options,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        # The backend reads a login from the first address alone, and Celery masks only that one.
        result_backend=re.sub(r"(;sentinel://)[^;]*@", r"\1", backend),
        redis_backend_use_ssl=backend_tls,
        result_backend_transport_options=backend_options,
        result_backend_thread_safe=True,
        # A header that finishes during an outage must still be counted.
        result_backend_always_retry=True,
        result_backend_max_sleep_between_retries_ms=1000,
        result_expires=3600,
        result_chord_expires=7 * _DAY,
        redis_socket_timeout=SOCKET_TIMEOUT_SECONDS,
        redis_socket_connect_timeout=SOCKET_TIMEOUT_SECONDS,
        accept_content=["json"],
        # Leases recover lost work. A late ack would make the broker repeat long calls.
        task_acks_late=False,
        task_default_queue=CONTROL_QUEUE,
        worker_pool="threads",
        worker_consumer="okstra_workers.worker.celery.internals:WaitingConsumer",
        worker_send_task_events=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
    )
    reconnect_eagerly(app)
    return app
