"""Looks up what is near this worker: its own networks, and the fleet's servers."""

import socket
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit

import psutil

from okstra_workers.config.settings import Settings
from okstra_workers.sandbox.addresses import Address, Network, Reach

_DEFAULT_PORTS = {"amqp": 5672, "amqps": 5671, "sentinel": 26379}


def reach_of(settings: Settings, only: Collection[str] | None = None) -> Reach:
    urls = [
        urlsplit(each) for url in (settings.redis_url, settings.broker_url) if url for each in url.split(";")
    ]
    ledger = [
        (address, url.port or _DEFAULT_PORTS.get(url.scheme, 6379))
        for url in urls
        for address in (resolved(url.hostname) if url.hostname else [])
    ]
    return Reach(
        allow_hosts=settings.sandbox.allow_hosts, only=only, own_networks=_own_networks(), ledger=ledger
    )


def resolved(host: str) -> list[Address]:
    with suppress(OSError, UnicodeError):
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))
    return []


def _own_networks() -> list[Network]:
    networks = []
    for address in (each for interface in psutil.net_if_addrs().values() for each in interface):
        if address.family in (socket.AF_INET, socket.AF_INET6):
            host = ip_address(address.address.partition("%")[0])
            bits = int(ip_address(address.netmask)).bit_count() if address.netmask else 0
            networks.append(ip_network((host, bits or host.max_prefixlen), strict=False))
    return networks
