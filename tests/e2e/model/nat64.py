# SPDX-License-Identifier: MIT
"""Which sources are IPv4 clients behind a translator."""

import functools
from ipaddress import ip_address, ip_network

WELL_KNOWN, LOCAL_USE = "64:ff9b::/96", "64:ff9b:1::/48"


@functools.cache
def _is_in(address, *prefixes):
    return any(ip_address(address) in ip_network(prefix) for prefix in prefixes)


def is_translated(packet):
    return _is_in(packet.source, WELL_KNOWN, LOCAL_USE, *packet.nat64)


def forms_of_source(packet):
    """The source, and then the IPv4 client that ends it, if any."""
    if not is_translated(packet):
        return [packet.source]
    client = ip_address(packet.source).packed[-4:]
    has_shorter_prefix = _is_in(packet.source, LOCAL_USE) and not any(client[1:])
    return [packet.source] if has_shorter_prefix else [packet.source, client]
