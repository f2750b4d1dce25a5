# SPDX-License-Identifier: MIT
"""The places where a server can sit behind a link's edge."""

import collections

# A client reaches the server, which listens on `port` in `namespace`, at `address` and port 443.
Place = collections.namedtuple("Place", "namespace address port")


def _guest(link):
    guest = link.edge.lab.namespace("guest")
    link.edge.ip(f"link add g0 type veth peer name eth0 netns {guest.name}", "link set g0 up")
    guest.ip("link set eth0 up")
    return guest


def nat(link, *rules):
    """Takes (hook, rule) pairs."""
    link.edge.run("nft", "-f", "-", input="table inet nat {\n" + "\n".join(
        f"chain {hook}_ {{ type nat hook {hook} priority 0; {rule}; }}" for hook, rule in rules) +
        "\n}")


def plain(link):
    return Place(link.edge, link.edge_address, 443)


def redirected(link):
    nat(link, ("prerouting", "meta l4proto { tcp, udp } th dport 443 redirect to :8443"))
    return Place(link.edge, link.edge_address, 8443)


def container(link):
    """As Docker publishes a port."""
    guest = _guest(link)
    link.edge.ip("address add 172.17.0.1/24 dev g0", "address add fd00::1/64 dev g0 nodad")
    guest.ip("address add 172.17.0.2/24 dev eth0", "address add fd00::2/64 dev eth0 nodad",
             "route add default via 172.17.0.1", "route add ::/0 via fd00::1")
    link.edge.sysctl("ipv4/ip_forward", 1)
    link.edge.sysctl("ipv6/conf/all/forwarding", 1)
    published = f"iifname {link.name} meta l4proto {{ tcp, udp }} th dport 443"
    nat(link, ("prerouting", f"{published} dnat ip to 172.17.0.2:8443; "
                             f"{published} dnat ip6 to [fd00::2]:8443"),
        ("postrouting", "iifname g0 masquerade random"))
    return Place(guest, link.edge_address, 8443)


def bridged(link):
    guest, address = _guest(link), {4: "198.18.0.9", 6: "2001:db8:ffff::9"}
    link.edge.ip("link add br0 type bridge mcast_snooping 0", f"address flush dev {link.name}",
                 f"link set {link.name} master br0", "link set g0 master br0", "link set br0 up")
    guest.ip(f"address add {address[4]}/24 dev eth0", f"address add {address[6]}/64 dev eth0 nodad")
    return Place(guest, address, 443)


def behind_balancer(link):
    """Direct server return: frames come from a station that takes no reply. Returns the address."""
    address = {4: "203.0.113.80", 6: "2001:db8:eeee::80"}
    link.edge.ip(*(f"address add {each} dev lo" for each in address.values()))
    link.client.ip(f"route add {address[4]} via {link.edge_address[4]}",
                   f"route add {address[6]} via {link.edge_address[6]}")
    link.client.run("nft", "-f", "-", input="\n".join([
        "table netdev balancer { chain out {",
        f"type filter hook egress device {link.client_name} priority 0",
        "meta l4proto { tcp, udp } ether saddr set 02:00:00:00:00:b1", "}", "}"]))
    return address


PLACES = [plain, redirected, container, bridged]
