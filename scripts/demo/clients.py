#!/usr/bin/python3
# SPDX-License-Identifier: MIT
"""The demo's traffic: a polite client and a flooder, each opening a connection for every request.

Prints a row each second. Given the limit, exits with 1 unless it held and spared the polite client.
"""

import argparse
import asyncio
import signal
import socket
import sys
import time
from dataclasses import dataclass

POLITE_PER_SECOND = 5
FLOOD_PER_SECOND = 500

# Linux repeats a lost SYN after a second. Giving up sooner makes every drop a failed request.
CONNECT_TIMEOUT_S = 0.9
ANSWER_TIMEOUT_S = 10


@dataclass
class Tally:
    tried: int = 0
    served: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.tried + other.tried, self.served + other.served)

    def __str__(self) -> str:
        return f"{self.served:6} of {self.tried:<6}"


async def fetch(source: str, server: str, connect_timeout_s: float = CONNECT_TIMEOUT_S) -> bool:
    loop = asyncio.get_running_loop()
    with socket.socket() as connection:
        connection.setblocking(False)
        connection.bind((source, 0))
        try:
            await asyncio.wait_for(loop.sock_connect(connection, (server, 80)), connect_timeout_s)
            await loop.sock_sendall(connection, b"GET / HTTP/1.0\r\n\r\n")
            answer = await asyncio.wait_for(loop.sock_recv(connection, 4096), ANSWER_TIMEOUT_S)
        except (OSError, asyncio.TimeoutError):
            return False
    return answer.startswith(b"HTTP/1.1 200")


async def one_second(start_s: float, source: str, server: str, count: int) -> Tally:
    requests = []
    for number in range(count):
        await asyncio.sleep(start_s + number / count - time.monotonic())
        requests.append(asyncio.create_task(fetch(source, server)))
    return Tally(count, sum(await asyncio.gather(*requests)))


async def show_traffic(options: argparse.Namespace) -> tuple[Tally, Tally]:
    start_s = time.monotonic()
    rows = [asyncio.gather(
        one_second(start_s + second, options.flooder, options.server, FLOOD_PER_SECOND),
        one_second(start_s + second, options.polite, options.server, POLITE_PER_SECOND))
        for second in range(options.seconds)]
    flooder, polite = Tally(), Tally()
    print("    second    flooder served    polite client served")
    for second, row in enumerate(rows, 1):
        flooder_now, polite_now = await row
        print(f"    {second:6}  {flooder_now}     {polite_now}".rstrip(), flush=True)
        flooder, polite = flooder + flooder_now, polite + polite_now
    return flooder, polite


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for address in ("--server", "--polite", "--flooder"):
        parser.add_argument(address, required=True, metavar="ADDRESS")
    parser.add_argument("--seconds", type=int, required=True)
    parser.add_argument("--rate", type=int, help="the limit, in connections a second")
    parser.add_argument("--burst", type=int, default=0)
    parser.add_argument("--slack", type=int, default=0, help="what a fleet may be over")
    options = parser.parse_args()
    signal.signal(signal.SIGINT, signal.SIG_DFL)

    start_s = time.monotonic()
    flooder, polite = asyncio.run(show_traffic(options))
    if options.rate is None:
        return 0

    # The last requests only waited to time out; nothing was sent meanwhile.
    sending_s = max(options.seconds, time.monotonic() - start_s - CONNECT_TIMEOUT_S)
    allowed = int(options.burst + options.rate * sending_s)
    print(f"\nThe flooder tried {flooder.tried} connections and got {flooder.served}; its limit "
          f"allows {allowed} ({options.burst} + {options.rate}/s for {sending_s:.1f} s).")
    if options.slack:
        print(f"Hosts hear of each other a little late, so it may be over by {options.slack}.")
    print(f"The polite client got {polite.served} of {polite.tried}.")
    if 0 < flooder.served <= allowed + options.slack and polite.served == polite.tried:
        return 0
    print("That is not what headgate promises.", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
