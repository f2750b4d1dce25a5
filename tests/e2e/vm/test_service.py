# SPDX-License-Identifier: MIT
"""The package's whole life under a real systemd. It changes the system, so it needs a guest."""

from pathlib import Path

from harness import systemd
from harness.incidents import PORT, SECRET, Receiver, server_tls
from harness.packets import SOURCE, udp
from harness.process import wait_until
from harness.program import Program

FRAMES = [udp(SOURCE[4])] * 30
RULES = """
interfaces: [e0]
sources: 4096
notify: {url_file: notify.url}
rules:
  - {name: udp, match: {proto: udp}, rate: 1/day, burst: %s}
  - {name: web, match: {proto: tcp, ports: 80, new: true}, rate: 1/s, action: respond}
"""


def trusted_receiver(link):
    """The daemon must look its name up, and find its certificate among the system's."""
    certificate = link.edge.lab.folder("tls") / "pem"
    receiver = Receiver(link.edge, server_tls(certificate, "DNS:hook.test"))
    Path("/etc/ssl/certs/ca-certificates.crt").write_text(certificate.read_text())
    Path("/etc/hosts").write_text("127.0.0.1 hook.test\n")
    Path("/etc/headgate/notify.url").write_text(f"https://hook.test:{PORT}/{SECRET}\n")
    return receiver


def test_install_start_reload_notify_crash_upgrade_and_remove(lab, link, tmp_path):
    package, dpkg = systemd.package(), systemd.dpkg(tmp_path)
    rules = Path("/etc/headgate/headgate.yaml")
    shell = systemd.boot(link.edge)

    def main_pid():
        return shell("systemctl show --value --property MainPID headgate")

    shell(f"{dpkg} --install {package}")
    assert main_pid() == "0" and link.xdp() is None

    rules.write_text(RULES % 10)
    receiver = trusted_receiver(link)
    shell("systemctl enable --now headgate")
    assert len(link.deliver(FRAMES)) == 10

    rules.write_text(RULES % "many")
    shell("systemctl reload headgate", status=1)
    rules.write_text(RULES % 15)
    shell("systemctl reload headgate")
    assert len(link.deliver(FRAMES)) == 5

    # An emulated sender is too slow for a flood, so the kernel repeats the frame.
    program = Program(lab, link)
    wait_until(lambda: program.run(FRAMES[0], len(FRAMES[0]), 20_000) and receiver.events, "a page")
    assert receiver.events[0] == "started" and receiver.attempts[0][1] == f"/{SECRET}"

    pids = ["0", main_pid()]
    shell(f"kill -9 {pids[-1]}")
    assert link.deliver(FRAMES) == []
    wait_until(lambda: main_pid() not in pids, "a restart")
    shell("systemctl start headgate")  # waits until it is ready

    pids.append(main_pid())
    shell(f"{dpkg} --install {package}")
    assert main_pid() not in pids and link.deliver(FRAMES) == []
    shell("headgate ban 198.51.100.1")  # writes to the state folder
    wait_until(lambda: '"degraded": false' in shell("headgate status --json"), "full health")

    shell("systemctl stop headgate")
    assert link.deliver(FRAMES) == []
    shell(f"{dpkg} --purge headgate")
    assert link.xdp() is None and shell("find /sys/fs/bpf -name 'headgate*'") == ""
    assert not rules.exists() and not Path("/var/lib/headgate").exists()
