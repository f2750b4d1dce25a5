#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""The demo's forged SYN flood, and first-time clients who connect meanwhile.

Exits with 1 unless every client was served.
"""

import argparse
import asyncio
import json
import random
import signal
import socket
import struct
import subprocess
import sys
import threading
import time

import clients

FORGED_PER_SECOND = 8000
CLIENTS_PER_SECOND = 10

# Linux repeats a lost SYN after a second, so this leaves time for one retry.
CONNECT_TIMEOUT_S = 2.5


def forged_syn(server: str) -> bytes:
    addresses = b"\x0a" + random.randbytes(3) + socket.inet_aton(server)
    segment = struct.pack("!HHIIBBHHH", random.randrange(1024, 65536), 80, random.getrandbits(32),
                          0, 5 << 4, 2, 65535, 0, 0)
    summed = addresses + struct.pack("!HH", socket.IPPROTO_TCP, len(segment)) + segment
    checksum = 0xffff - int.from_bytes(summed, "big") % 0xffff
    return (struct.pack("!BBHHHBBH", 0x45, 0, 40, 0, 0, 64, socket.IPPROTO_TCP, 0) + addresses +
            segment[:16] + struct.pack("!H", checksum) + segment[18:])


class Forger(threading.Thread):
    def __init__(self, server: str, seconds: int) -> None:
        super().__init__(daemon=True)
        self.server, self.seconds, self.sent = server, seconds, 0

    def run(self) -> None:
        start_s = time.monotonic()
        with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as sender:
            while (elapsed_s := time.monotonic() - start_s) < self.seconds:
                if self.sent > elapsed_s * FORGED_PER_SECOND:
                    time.sleep(0.001)
                    continue
                sender.sendto(forged_syn(self.server), (self.server, 0))
                self.sent += 1


def headgate(*arguments: str) -> str:
    return subprocess.run(["nsenter", "--target", "1", "--net", "--mount", "headgate", *arguments],
                          capture_output=True, text=True).stdout


def shed() -> int:
    reasons = json.loads(headgate("stats", "--json"))["reasons"]
    return sum(row["packets"] for row in reasons if row["reason"] == "(protect)")


async def visit(server: str, network: str, seconds: int) -> list[bool]:
    visits = []
    for host in range(1, seconds * CLIENTS_PER_SECOND + 1):
        visits.append(asyncio.create_task(
            clients.fetch(f"{network}.{host}", server, CONNECT_TIMEOUT_S)))
        await asyncio.sleep(1 / CLIENTS_PER_SECOND)
    print("$ headgate status", *(line for line in headgate("status").splitlines()
                                 if line.startswith("protect")), "", sep="\n")
    return await asyncio.gather(*visits)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", required=True, metavar="ADDRESS")
    parser.add_argument("--network", required=True, help="the clients' first three bytes")
    parser.add_argument("--seconds", type=int, required=True)
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    forger = Forger(options.server, options.seconds + 2)
    forger.start()
    served = asyncio.run(visit(options.server, options.network, options.seconds))
    forger.join()
    print(f"The forger sent {forger.sent} SYNs, and headgate shed {shed()} packets.")
    print(f"First-time clients got {sum(served)} of {len(served)} pages.")
    return int(not all(served))


if __name__ == "__main__":
    sys.exit(main())
