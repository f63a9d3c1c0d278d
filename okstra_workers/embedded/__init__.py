"""The embedded Redis: finding a server, and sharing one among commands."""

from okstra_workers.embedded.executable import server_executable
from okstra_workers.embedded.shared import Server, shared_server

__all__ = ["Server", "server_executable", "shared_server"]
