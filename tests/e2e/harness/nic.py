# SPDX-License-Identifier: MIT
"""A Link over the two NICs of a guest of scripts/vm, which QEMU wires to each other."""

import json
import os

from .network import Link
from .process import run, wait_until

DRIVER = os.environ.get("HEADGATE_VM_NIC")  # of the edge; the client's is always virtio_net
MIN_FRAME_BYTES = 60


def padded(frame):
    return frame.ljust(MIN_FRAME_BYTES, b"\0")


class NicLink(Link):
    def create(self):
        assert "HEADGATE_VM" in os.environ, "this takes NICs away, so it runs only in scripts/vm"
        at_home = ["nsenter", "--target", 1, "--net", "ip"]
        nics = {nic["address"]: nic["ifname"]
                for nic in json.loads(run(*at_home, "-json", "link").stdout)}
        for end, side, name, address in ((1, self.client, self.client_name, self.client_address),
                                         (2, self.edge, self.name, self.edge_address)):
            run(*at_home, "link", "set", nics[f"02:00:00:00:00:0{end}"], "netns", side.name,
                "name", name, "mtu", self.mtu, "promisc", "on")
            # A namespace that is deleted gives its NICs back too late for the next test.
            side.lab.callback(side.ip, f"link set {name} netns 1")
            # The default, fq_codel, reorders flows once the NIC's ring has been full.
            side.run("tc", "qdisc", "replace", "dev", name, "root", "pfifo")
            side.ip(f"address add {address[4]}/24 dev {name}",
                    f"address add {address[6]}/64 dev {name} nodad", f"link set {name} up")
        if DRIVER:
            self.edge.run("ethtool", "-K", self.name, "rxvlan", "on")
        if DRIVER == "igb":  # Frames keep their order only within a queue.
            self.edge.run("ethtool", "-X", self.name, "equal", 1)
        self.wait_for_carrier()

    def wait_for_carrier(self):
        wait_until(lambda: "LOWER_UP" in self.edge.ip(f"link show {self.name}"))

    def send(self, frames):
        """An attach or a detach may just have reset the NIC."""
        self.wait_for_carrier()
        super().send(frames)

    def deliver(self, frames):
        """Takes off the padding that the wire gave to short frames."""
        sent = {padded(frame): frame for frame in frames}
        return [sent.get(frame, frame) for frame in super().deliver(frames)]
