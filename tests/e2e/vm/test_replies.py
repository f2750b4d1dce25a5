# SPDX-License-Identifier: MIT
"""Cookies, resets and redirects through VLANs and bonds. `make test-vm-floods` runs these."""

import socket

import pytest

from harness import packets as p
from harness.crowd import Crowd
from harness.process import wait_until
from harness.tap import accept_xdp_frames
from test_redirect import scrubber, tap_on
from test_syncookie import listen, results, show_the_kernels_answer, start, visit, warnings


def move_addresses(namespace, below, device, addresses):
    namespace.ip(f"address flush dev {below} scope global", f"link set {device} up",
                 f"address add {addresses[4]}/24 dev {device}",
                 f"address add {addresses[6]}/64 dev {device} nodad")


def vlan(link):
    """A veth hands a tag over beside the frame, so native XDP sees none, as behind a NIC."""
    for side, below, addresses in ((link.client, link.client_name, link.client_address),
                                   (link.edge, link.name, link.edge_address)):
        side.ip(f"link add link {below} name upper type vlan id 100")
        move_addresses(side, below, "upper", addresses)


def bond(link):
    link.edge.ip("link add upper type bond mode balance-xor", "link set e0 down",
                 "link set e0 master upper")
    move_addresses(link.edge, link.name, "upper", link.edge_address)
    link.name = "upper"


@pytest.mark.parametrize("device", [vlan, bond])
def test_a_cookie_arrives_and_a_bound_listener_is_reached(headgate, link, device):
    device(link)
    headgate.interfaces, crowd = [link.name], Crowd(link).route()
    listener = listen(link.edge)
    bound = listen(link.edge, 444, options=[(socket.SO_BINDTODEVICE, b"upper")])
    start(headgate, link)
    usual = show_the_kernels_answer(headgate, crowd, listener)
    assert visit(crowd, listener) == ([0, 0], usual) and results(headgate) == {"done": 2}
    show_the_kernels_answer(headgate, crowd, bound, port=444)
    assert visit(crowd, bound, port=444) == ([1, 1], usual)
    assert "port 444, as when that is bound" in warnings(headgate)


def test_a_stripped_tag_is_put_back_or_nothing_counts_as_sent(lab, headgate, link):
    def outcomes():
        return {(row["action"], row["result"]): row["packets"]
                for row in headgate.stats()["actions"]}

    vlan(link)
    accept_xdp_frames(link)
    crowd, tap = Crowd(link), tap_on(scrubber(lab, link))
    headgate.start("""rules:
      - {name: out, match: {proto: tcp, new: true}, per: all, rate: 1/day, action: reject}
      - {name: spill, match: {proto: udp}, per: all, rate: 1/day, action: redirect,
         redirect_to: e1}""")
    link.deliver([p.tcp(p.SOURCE[4]), p.udp(p.SOURCE[4])])
    for version in (4, 6):
        with pytest.raises(ConnectionRefusedError):
            crowd.connect(crowd.socket(version))

    # The frames are sent without the tag that a NIC would have taken off.
    frame = p.udp(p.SOURCE[4])
    link.deliver([frame, p.udp(p.SOURCE[4], to="203.0.113.9"),
                  p.tcp(p.SOURCE[4], to="203.0.113.9")])
    assert tap.take(1) == [p.tagged(frame, p.DOT1Q)]
    wait_until(lambda: outcomes() == {("reject", "done"): 2, ("reject", "unanswerable"): 1,
                                      ("redirect", "done"): 1, ("redirect", "no-target"): 1})
