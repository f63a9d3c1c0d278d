"""Confine a command: its files, its network and what it may use."""

from okstra_workers.sandbox.addresses import Reach
from okstra_workers.sandbox.limits import Meter
from okstra_workers.sandbox.policy import Policy, Sandbox
from okstra_workers.sandbox.proof import NoSandbox, find_sandbox
from okstra_workers.sandbox.proxy import Proxy, reach_of, short_folder

__all__ = [
    "Meter",
    "NoSandbox",
    "Policy",
    "Proxy",
    "Reach",
    "Sandbox",
    "find_sandbox",
    "reach_of",
    "short_folder",
]
