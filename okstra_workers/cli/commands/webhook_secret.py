import os
from contextlib import ExitStack, closing
from typing import Annotated

import typer

from okstra_workers.cli import terminal
from okstra_workers.cli.options import Config
from okstra_workers.config.loading import load_settings
from okstra_workers.embedded import shared_server
from okstra_workers.model.errors import InvalidInput
from okstra_workers.model.pins import LOCAL_TENANT, Caller
from okstra_workers.service.direct import DirectOperations

Tenant = Annotated[str, typer.Option("--tenant", metavar="NAME", help="Whose secret.")]


def webhook_secret(tenant: Tenant = LOCAL_TENANT, config: Config = None) -> None:
    """Print the secret that signs a tenant's webhooks. It is made on first use."""
    settings = load_settings(config)
    if not settings.redis_url and os.environ.get("OKSTRA_WORKERS_URL"):
        raise InvalidInput("Through the API, the secret is at GET /v1/webhook-secret. Or set redis_url.")
    with ExitStack() as stack:
        url = settings.redis_url or stack.enter_context(shared_server(settings.state_dir, terminal.say)).url
        operations = stack.enter_context(closing(DirectOperations(url, settings)))
        terminal.show(operations.as_caller(Caller(tenant=tenant)).webhook_secret())
