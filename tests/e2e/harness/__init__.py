# SPDX-License-Identifier: MIT
"""Runs the real program, named by $HEADGATE_BIN, on networks that only the test can see.

    def test_limits(headgate, link):
        headgate.start("rules: [{name: all, rate: 1/day, burst: 3}]")
        assert len(link.deliver([udp("192.0.2.1")] * 10)) == 3
        assert headgate.rule("all")["limited"] == 7

sandbox   the mount and network namespaces around the whole run
lab       makes and owns a test's namespaces, links, daemons and other processes
network   Namespace (commands, sockets) and Link (raw frames, floods)
nic       a Link over a guest's emulated NICs
daemon    Headgate: one instance's daemon, commands and metrics
bans      lists bans and trust, and sees who passes
incidents floods that open one, and a receiver for `notify`
tap       sees the frames that XDP sends
nginx     a real web server
site      real HTTPS, HTTP/3 and DNS servers, and their clients
terminal  runs a command in tmux, and reads its screen
service   the systemd unit's settings and capabilities
container runs the image under a real runtime, as the DaemonSet would
systemd   boots a real systemd, in a guest
redis     real Redis servers: single, with Sentinel, or a cluster
fleet     many hosts behind one client, and traffic spread over them
process   run(), Process and wait_until()
stalls    repeats a test that is marked `timed`, if a stall of the machine spoiled it
packets   builds frames
capture   writes pcap and pcapng
replay    runs `headgate replay`
"""
