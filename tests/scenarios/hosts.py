# SPDX-License-Identifier: MIT
"""The hosts. Each takes a plain Host with stock sysctls, and changes what is particular to it."""

import math

from harness import guests, packets

CLIENTS = {4: "10.0.0.0/8", 6: "2001:db8:8000::/34"}
ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
BGP_PORT, NEW_PORT = 179, 8080
FORGED_MAC = packets.FORGED_MAC.hex(":")

HOSTS = {}


def host(function):
    HOSTS[function.__name__.replace("_", "-")] = function
    return function


class Host:
    """Servers listen at `local` in `namespace`, and clients reach them at `address` and `mac`.

    BGP always ends on the edge itself, since its signatures do not survive NAT.
    """

    def __init__(self, link):
        self.link, self.edge = link, link.edge
        self.namespace, self.mac = link.edge, packets.EDGE_MAC
        self.address = self.local = link.edge_address
        self.web_workers = 0
        self.syn_flood_rate = None  # packets a second, where the usual rate is too low to matter
        self.daemon_is_dead = False
        self.filtered_since_s = math.inf
        route(link.edge, link.name, link)


def route(namespace, device, link, options=""):
    """Replies reach real clients by `link`. Those to forged sources go to a MAC that nobody has."""
    for version, gateway in link.client_address.items():
        nobody = gateway[:-1] + "3"
        namespace.ip(f"neighbour replace {nobody} lladdr {FORGED_MAC} dev {device}",
                     f"route replace {ANYWHERE[version]} via {nobody} dev {device}",
                     f"route replace {CLIENTS[version]} via {gateway} dev {device} {options}")


def _nft(namespace, ruleset):
    namespace.run("nft", "-f", "-", input=ruleset)


def _publish(host, namespace, local, translated):
    """Forwards every port but BGP's to `local`. What fits `translated` gets the edge's address."""
    host.namespace, host.local = namespace, local
    published = f"fib daddr type local meta l4proto {{ tcp, udp }} th dport != {BGP_PORT}"
    _nft(host.edge, f"""flush ruleset
        table inet nat {{
            chain in {{ type nat hook prerouting priority -100
                {published} dnat ip to {local[4]}
                {published} dnat ip6 to {local[6]}
            }}
            chain out {{ type nat hook postrouting priority 100
                {translated} snat ip to {host.address[4]}
                {translated} snat ip6 to {host.address[6]}
            }}
        }}""")


def _firewall(host, first="", last="drop"):
    _nft(host.edge, f"""table inet filter {{ chain input {{ type filter hook input priority 0
        iifname lo accept
        ct state established,related accept
        meta l4proto {{ icmp, ipv6-icmp }} accept
        ct state invalid drop
        {first}
        tcp dport {{ 22, 80, {BGP_PORT}, 443, {NEW_PORT} }} ct state new accept
        udp dport {{ 53, 443, 514, 51820-51829 }} ct state new accept
        {last}
    }}; }}""")


@host
def plain(host):
    pass


@host
def tuned(host):
    for key, value in {"ipv4/tcp_timestamps": 2, "ipv4/tcp_syncookies": 2, "core/somaxconn": 65535,
                       "ipv4/tcp_max_syn_backlog": 65535, "ipv4/tcp_synack_retries": 2,
                       "ipv4/tcp_rmem": "4096 131072 67108864"}.items():
        host.edge.sysctl(key, value)


@host
def small_mss(host):
    """Tuned, with an `advmss` on the clients' route."""
    tuned(host)
    route(host.edge, host.link.name, host.link, "advmss 1300")


@host
def dnat(host):
    """A container with published ports."""
    _publish(host, guests.container(host.link).namespace, {4: "172.17.0.2", 6: "fd00::2"},
             "iifname g0")


@host
def bridge(host):
    """A guest on a bridge whose port is filtered."""
    guest, link = guests.bridged(host.link), host.link
    host.namespace, host.mac = guest.namespace, bytes.fromhex("020000000009")
    host.address = host.local = guest.address
    guest.namespace.ip(f"link set eth0 address {host.mac.hex(':')}")
    host.edge.ip(f"link set br0 address {packets.EDGE_MAC.hex(':')}",
                 f"address add {link.edge_address[4]}/24 dev br0",
                 f"address add {link.edge_address[6]}/64 dev br0 nodad")
    route(host.edge, "br0", link)
    route(guest.namespace, "eth0", link)


@host
def hairpin(host):
    """NAT back out of the same NIC, to a server on that network, as with a NodePort."""
    link, server = host.link, host.edge.lab.namespace("server")
    local = {4: "198.18.0.9", 6: "2001:db8:ffff::9"}
    link.client.ip(f"link add link {link.client_name} name eth0 netns {server.name} type macvlan")
    for family in ("ipv4", "ipv6"):
        server.sysctl(f"{family}/conf/all/accept_redirects", 0)
        server.sysctl(f"{family}/conf/eth0/accept_redirects", 0)
        host.edge.sysctl(f"{family}/conf/all/forwarding", 1)
    server.ip("link set eth0 up", f"address add {local[4]}/24 dev eth0",
              f"address add {local[6]}/64 dev eth0 nodad",
              *(f"route add {ANYWHERE[version]} via {link.edge_address[version]}"
                for version in local))
    _publish(host, server, local, f"iifname {link.name}")


@host
def other_nic(host):
    """A container whose replies leave by a NIC that is not filtered."""
    dnat(host)
    way_out = host.edge.lab.link(host.link.client, host.edge, number=1)
    route(host.edge, way_out.name, way_out)
    # A real client has one link, and does not see which way a reply took.
    near, back = way_out.client_name, f"action mirred ingress redirect dev {host.link.client_name}"
    way_out.client.run("tc", "-batch", "-", input=f"""qdisc add dev {near} ingress
        filter add dev {near} ingress prio 1 protocol ip u32 match ip dst {CLIENTS[4]} {back}
        filter add dev {near} ingress prio 2 protocol ipv6 u32 match ip6 dst {CLIENTS[6]} {back}""")


@host
def dsr(host):
    """Direct server return: requests come from a balancer's MAC, which takes no replies."""
    host.address = host.local = guests.behind_balancer(host.link)
    # The flood keeps its MAC, since it is counted by that.
    _nft(host.link.client, f"insert rule netdev balancer out ether saddr {FORGED_MAC} accept")


@host
def tc_filter(host):
    """An earlier tc filter ends the egress chain, as a CNI plugin's does."""
    host.edge.run("tc", "-batch", "-", input=f"""qdisc add dev {host.link.name} clsact
        filter add dev {host.link.name} egress prio 1 protocol all u32 match u32 0 0 flowid 1:1""")


@host
def ufw(host):
    _firewall(host)


@host
def firewalld(host):
    _firewall(host, last="reject with icmpx admin-prohibited")
    _nft(host.edge, """table inet filter { chain reverse_path {
        type filter hook prerouting priority 10
        icmpv6 type { nd-router-advert, nd-neighbor-solicit } accept
        meta nfproto ipv6 fib saddr . mark . iif oif missing drop
    }; }""")


@host
def syn_first(host):
    """A firewall that lets only a SYN begin a connection."""
    _firewall(host, first="ct state new tcp flags & (fin | syn | rst | ack) != syn drop")


@host
def reuseport(host):
    """64 listeners, whose SYN queues take long to fill."""
    host.web_workers, host.syn_flood_rate = 64, 30_000


@host
def daemon_dead(host):
    host.daemon_is_dead = True
