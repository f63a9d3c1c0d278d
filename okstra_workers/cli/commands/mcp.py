from okstra_workers.cli import address
from okstra_workers.cli.options import Config, EmbeddedSlots
from okstra_workers.cli.waiting import DEFAULT_SLOTS, refuse_slots
from okstra_workers.client import Client
from okstra_workers.config.loading import load_settings


def mcp(slots: EmbeddedSlots = None, config: Config = None) -> None:
    """Serve the Model Context Protocol on stdin and stdout, so that an agent can submit and read runs.

    Without a fleet it brings its own server and workers, and cancels their runs when it exits.
    """
    from okstra_workers.mcp.hosts import EmbeddedHost, FleetHost
    from okstra_workers.mcp.server import serve_stdio

    settings = load_settings(config)
    if url := address.of_fleet(settings):
        refuse_slots(slots)
        serve_stdio(FleetHost(Client(url, settings=settings)))
    else:
        serve_stdio(EmbeddedHost(settings, slots or DEFAULT_SLOTS))
