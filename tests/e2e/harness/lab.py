# SPDX-License-Identifier: MIT
"""Makes what a test needs, and takes it down in reverse order."""

import contextlib
import itertools
import shutil
import signal

from . import nic, sandbox
from .daemon import Headgate
from .network import Link, Namespace
from .process import Process, run

_serial = itertools.count()


class Lab(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._instances = []

    def _name(self, role):
        return f"{role}-{next(_serial)}"

    def folder(self, role):
        path = self._folder / self._name(role)
        path.mkdir()
        return path

    def start(self, *command, env=None):
        """Starts a Process. A test that fails shows its log."""
        process = Process(command, self._folder / self._name("log"), env)
        self.callback(self._finish, process)
        return process

    @staticmethod
    def _finish(process):
        process.kill()
        print(f"$ {' '.join(process.command):.200}\n{process.log[-4000:]}")

    def namespace(self, role):
        name = self._name(role)
        run("ip", "netns", "add", name)
        self.callback(run, "ip", "netns", "delete", name)
        return Namespace(self, name)

    def link(self, client, edge, number=0, mtu=1500):
        """Links that share a namespace need different numbers.

        Under `make test-drivers`, number 0 is the emulated NIC.
        """
        return (nic.NicLink if nic.DRIVER and not number else Link)(client, edge, number, mtu)

    def headgate(self, *links):
        """An instance with places of its own, for the edge ends of `links`."""
        pin_dir = sandbox.BPFFS / self._name("pins")
        self.callback(shutil.rmtree, pin_dir, ignore_errors=True)
        self._instances.append(Headgate(links[0].edge, [link.name for link in links],
                                        self.folder("headgate"), pin_dir))
        return self._instances[-1]

    def stop_daemons(self):
        for instance in self._instances:
            if instance.daemon and instance.daemon.running:
                instance.daemon.send_signal(signal.SIGCONT)
                instance.daemon.stop()
