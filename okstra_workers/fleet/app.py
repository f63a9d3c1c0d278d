"""The Celery app and its settings."""

import re
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from celery import Celery
from kombu import Exchange, Queue

from okstra_workers.contracts.settings import Settings
from okstra_workers.fleet.celery_internals import guard_reconnects
from okstra_workers.ledger.connection import SOCKET_TIMEOUT_SECONDS, parse_sentinel

CONTROL_QUEUE = "okstra.control"
_DAY = 24 * 3600
_ORPHANED_QUEUE_SECONDS = 600


def worker_queue(worker_id: str) -> Queue:
    name = f"okstra.worker.{worker_id}"
    # The nameless exchange needs no binding, which would outlive the worker. AMQP brokers apply `expires`.
    return Queue(name, Exchange(""), routing_key=name, expires=_ORPHANED_QUEUE_SECONDS)


def _celery_url(url: str) -> tuple[str, dict[str, Any], dict[str, Any] | None]:
    """The URL as Celery spells it, with its transport options and TLS settings."""
    if url.startswith("sentinel://"):
        address = parse_sentinel(url)
        login = re.match(r"sentinel://([^;]*@)?", url)
        prefix = login[0] if login else "sentinel://"
        options = {"master_name": address.master_name, "sentinel_kwargs": address.sentinel_credentials}
        return ";".join(f"{prefix}{host}:{port}/{address.db}" for host, port in address.hosts), options, None
    if url.startswith("unix://"):
        return re.sub(r"\bdb=", "virtual_host=", "redis+socket" + url.removeprefix("unix")), {}, None
    if url.startswith("rediss://"):
        tls: dict[str, Any] = {
            key: value for key, value in parse_qsl(urlsplit(url).query) if key.startswith("ssl_")
        }
        # Celery would not check the certificate unless told to.
        wanted = tls.get("ssl_cert_reqs", "required").upper().removeprefix("CERT_")
        tls["ssl_cert_reqs"] = ssl.VerifyMode[f"CERT_{wanted}"]
        tls["ssl_check_hostname"] = wanted != "NONE" and tls.get("ssl_check_hostname", "").lower() != "false"
        return url.partition("?")[0], {}, tls
    return url, {}, None


def create_app(settings: Settings) -> Celery:
    assert settings.redis_url, "an embedded worker is given its server's address"
    guard_reconnects()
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
        result_backend=backend,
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
        worker_send_task_events=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
    )
    return app
