"""Which addresses a set-up may reach. Pure: the proxy resolves the names."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_network

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_GLOBAL_UNICAST = ip_network("2000::/3")
_LOOPBACK = IPv4Address("127.0.0.1")
_NAT64 = ip_network("64:ff9b::/96")
# Protocol assignments that some Pythons take for public, and the host service of Azure's machines.
_NOT_PUBLIC = [ip_network(each) for each in ("192.0.0.0/24", "2001::/23", "168.63.129.16/32")]


@dataclass(frozen=True, kw_only=True)
class Reach:
    allow_hosts: Collection[str] = ()
    """Each is `host` or `host:port`."""
    only: Collection[str] | None = None
    """Where it is given, nothing but these, each as `host:port`."""
    own_networks: Collection[Network] = ()
    """Those of the worker's interfaces, which are private whatever their numbers."""
    ledger: Collection[tuple[Address, int]] = ()
    registries: Callable[[], Collection[Address]] = tuple
    """Where the worker's package tools fetch from. Some networks lead their names to a cache of their own."""

    def objection_to_name(self, host: str, port: int) -> str | None:
        if self.only is not None and endpoint(host, port) not in self.only:
            return "the set-up did not reach it before the files were patched"
        return None

    def objection(self, host: str, port: int, addresses: Sequence[Address]) -> str | None:
        """Why a set-up may not connect to `host`, which has these addresses."""
        plain = [unwrapped(address) for address in addresses]
        servers = [address for address, its_port in self.ledger if its_port == port]
        if any(_same_machine(server, address) for server in servers for address in plain):
            return "it is the fleet's own server"
        names = (endpoint(host, port), endpoint(host, port).rpartition(":")[0])
        if any(name in self.allow_hosts for name in names):
            return None
        is_near = any(address in network for address in plain for network in self.own_networks)
        if all(map(is_public, plain)) and not is_near:
            return None
        is_cache = port == 443 and plain and not any(_same_machine(each, _LOOPBACK) for each in plain)
        if is_cache and set(plain) <= set(self.registries()):
            return None
        return f'it is not a public address; to allow it, add "{names[0]}" to sandbox.allow_hosts'


def _same_machine(one: Address, other: Address) -> bool:
    return one == other or all(each.is_loopback or each.is_unspecified for each in (one, other))


def endpoint(host: str, port: int) -> str:
    name = host.lower().removesuffix(".")
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def unwrapped(address: Address) -> Address:
    """The IPv4 address that an IPv6 one stands for, if it does."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = unwrapped(address)
    if isinstance(address, IPv6Address) and address not in _GLOBAL_UNICAST:
        return False
    special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not special
