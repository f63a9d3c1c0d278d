"""Which addresses a set-up may reach, and what is advised where no sandbox works."""

from ipaddress import ip_address, ip_network

import pytest

from okstra_workers.sandbox.addresses import Reach, is_public
from okstra_workers.sandbox.proof import remedy

NOT_PUBLIC = """
    127.0.0.1 127.8.9.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 100.100.100.200
    192.0.0.192 198.18.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 fd00:ec2::254
    fec0::1 ff02::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 2001:db8::1
"""


def test_addresses_are_classed():
    public = ["151.101.0.1", "172.32.0.1", "2a04:4e42::1", "::ffff:151.101.0.1", "64:ff9b::9765:1"]

    assert [text for text in [*NOT_PUBLIC.split(), *public] if is_public(ip_address(text))] == public


@pytest.mark.parametrize(
    ("host", "port", "addresses", "told"),
    [
        ("files.example", 443, "151.101.0.1 2a04:4e42::1", None),
        ("mixed.example", 443, "151.101.0.1 10.0.0.1", "allow_hosts"),
        ("Mirror.Internal.", 8081, "10.0.0.5", None),
        ("mirror.internal.example", 443, "10.0.0.5", "allow_hosts"),
        ("fd00::5", 80, "fd00::5", None),
        ("fd00::5", 81, "fd00::5", '"[fd00::5]:81"'),
        ("neighbour.example", 443, "2a01:4f8::7", "allow_hosts"),
        ("ledger.example", 6380, "::ffff:151.101.9.9", "own server"),
        ("ledger.example", 443, "151.101.9.9", None),
    ],
)
def test_every_address_of_a_host_must_be_public_unless_it_is_allowed(host, port, addresses, told):
    reach = Reach(
        allow_hosts=["mirror.internal", "[fd00::5]:80"],
        own_networks=[ip_network("2a01:4f8::/64")],
        ledger=[(ip_address("151.101.9.9"), 6380)],
    )

    objection = reach.objection(host, port, [ip_address(text) for text in addresses.split()])

    assert told in objection if told else objection is None


@pytest.mark.parametrize(
    ("in_container", "has_apparmor_rule", "told"),
    [(True, True, "In a container"), (False, True, "Ubuntu 24.04"), (False, False, "Install bubblewrap")],
)
def test_the_remedy_is_for_that_system(in_container, has_apparmor_rule, told):
    fix = remedy("linux", in_container=in_container, has_apparmor_rule=has_apparmor_rule)

    assert told in fix
