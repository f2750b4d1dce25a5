# SPDX-License-Identifier: MIT
"""check --host: every finding at once, and no change to the host."""

import shutil

from harness import sandbox

RULES = "rules: [{name: all, rate: 100/s}]\n"
UNPRIVILEGED = ["setpriv", "--bounding-set", "-net_admin"]


def findings(headgate, *options, result, status=0, **run_options):
    """The checks and messages that have this result."""
    report = headgate.json("check", "--host", "-c", headgate.rules_path, *options, status=status,
                           **run_options)
    assert report["ready"] == (status == 0)
    return [(item["check"], item["message"]) for item in report["host"] if item["result"] == result]


def test_a_ready_host_is_left_as_it_was(headgate, link):
    headgate.write(RULES + "interfaces: e0\ndeny: 192.0.2.0/24")
    assert [check for check, _ in findings(headgate, result="ok")] == [
        "kernel", "privileges", "program", "bpffs", "interface", "mtu", "deny", "metrics"]
    assert link.xdp() is None
    assert not any(path.exists()
                   for path in (headgate.pin_dir, headgate.run_dir, headgate.state_dir))


def test_a_running_daemon_is_not_in_the_way(headgate, link):
    headgate.start(RULES)
    before = link.xdp()
    well = dict(findings(headgate, "-i", "e0", result="ok"))
    assert well["interface"] == "e0 runs headgate in native mode"
    assert well["metrics"] == "the running daemon serves 127.0.0.1:9477"
    assert link.xdp() == before


def test_every_problem_is_reported(lab, headgate, link, tmp_path):
    lab.link(link.client, link.edge, 1, mtu=9000)
    link.edge.ip("route add 192.0.2.0/24 via 198.18.1.1")
    lab.headgate(link).start(RULES)  # another instance: its program and port are foreign
    headgate.write(RULES + "interfaces: ignored\ndeny: [198.18.0.0/15]")
    options = ["--pin-dir", tmp_path, "-i", "e0", "-i", "e1", "-i", "lo", "-i", "e9"]

    errors = findings(headgate, *options, result="error", status=1)
    expected = ["not on a BPF file system", "e0 already runs another XDP program",
                "lo is not an Ethernet", 'no interface "e9"', "own subnet, 198.18.0.0/24",
                "own subnet, 198.18.1.0/24", "router, 198.18.1.1"]
    assert len(errors) == len(expected), errors
    assert all(part in message for part, (_, message) in zip(expected, errors)), errors
    warnings = dict(findings(headgate, *options, result="warning", status=1))
    assert "e1 has MTU 9000" in warnings["mtu"] and "in use" in warnings["metrics"]

    text = headgate.cli("check", "--host", "-c", headgate.rules_path, *options, status=1)
    assert text.stdout.count("\nerror ") == 7 and "7 errors" in text.stderr


def test_redirect_targets_are_checked(lab, headgate, link):
    headgate.write({"interfaces": "e0", "rules": [
        {"name": f"to-{name}", "rate": "1/s", "action": "redirect", "redirect_to": name}
        for name in ("e9", "lo", "e1")]})
    lab.link(link.client, link.edge, 1)
    link.client.run("ethtool", "-K", "c1", "gro", "on")
    [(_, missing), (_, unfit)] = findings(headgate, result="warning")
    assert 'no interface "e9"' in missing and "lo is not an Ethernet" in unfit


def test_addresses_may_change_while_they_are_read(headgate, link, tmp_path):
    """The kernel marks an answer of several parts as interrupted if they do."""
    link.edge.ip(*(f"address add 198.19.{n >> 8}.{n & 255}/32 dev e0" for n in range(500)))
    churn = tmp_path / "churn"
    churn.write_text("address add 198.19.9.9/32 dev e0\naddress del 198.19.9.9/32 dev e0\n" * 20000)
    link.edge.start("ip", "-batch", churn)
    headgate.write(RULES + "interfaces: e0\ndeny: 192.0.2.0/24")
    for _ in range(10):
        assert "deny" in dict(findings(headgate, result="ok", status=1, wrapper=UNPRIVILEGED))


def test_without_privileges_the_rest_is_still_checked(headgate):
    headgate.write(RULES)
    errors = dict(findings(headgate, result="error", status=1, wrapper=UNPRIVILEGED))
    assert errors.keys() == {"privileges", "interface"}
    assert "CAP_NET_ADMIN" in errors["privileges"] and "-i IFACE" in errors["interface"]


def test_an_interface_needs_host(headgate):
    assert "--host" in headgate.cli("check", "-i", "e0", status=2).stderr


def test_libxdp_is_called_ready_only_where_run_can_join_a_dispatcher(lab, headgate):
    headgate.env["LIBXDP_BPFFS"] = str(sandbox.BPFFS)
    lab.callback(shutil.rmtree, sandbox.BPFFS / "xdp", ignore_errors=True)
    headgate.write(RULES + "interfaces: e0\nsources: 1024\nlibxdp: {priority: 10}")
    report = headgate.json("check", "--host", "-c", headgate.rules_path, status=None)
    [finding] = [item for item in report["host"] if item["check"] == "libxdp"]
    assert report["ready"] == (finding["result"] == "ok")
    if report["ready"]:
        headgate.start().stop()
    else:
        assert "cannot add headgate to a dispatcher" in headgate.refused_start()
