# SPDX-License-Identifier: MIT
"""Real TCP clients behind a link's client end, which is their router. Each has a new address."""

import collections
import concurrent.futures
import itertools
import socket
import struct

FAMILY = {4: socket.AF_INET, 6: socket.AF_INET6}
NETWORKS = {4: "10.0.0.0/8", 6: "2001:db8::/33"}
IP_FREEBIND = 15

Terms = collections.namedtuple("Terms", "options send_scale receive_scale mss")


def terms(connection):
    """What the handshake agreed on, as this end sees it."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 32)
    return Terms(info[5] & 15, info[6] & 15, info[6] >> 4, struct.unpack_from("I", info, 16)[0])


def retransmissions(connection):
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    return struct.unpack_from("I", info, 100)[0]


class Crowd:
    def __init__(self, link):
        self.link, self._numbers = link, itertools.count(1)
        link.client.ip(*(f"route add local {network} dev lo" for network in NETWORKS.values()))

    def route(self, options="", router=None):
        """Gives the edge its routes back."""
        router = router or self.link.client_address
        self.link.edge.ip(*(f"route replace {network} via {router[version]} {options}"
                            for version, network in NETWORKS.items()))
        return self

    def socket(self, version=4, address=None):
        number = next(self._numbers)
        client = self.link.client.socket(FAMILY[version])
        client.setsockopt(socket.IPPROTO_IP, IP_FREEBIND, 1)
        client.bind((address or {4: f"10.1.{number // 250}.{number % 250 + 1}",
                                 6: f"2001:db8:77:{number:x}::1"}[version], 0))
        return client

    def connect(self, *clients, to=None, port=443):
        """Connects them all at once. Returns how many SYNs each had to repeat."""
        def connect(client):
            client.connect(((to or self.link.edge_address)[6 if ":" in client.getsockname()[0]
                                                           else 4], port))
            return retransmissions(client)

        with concurrent.futures.ThreadPoolExecutor(len(clients)) as threads:
            return list(threads.map(connect, clients))
