# SPDX-License-Identifier: MIT
"""List files in the formats that publishers use, feeds that shrink, and the example timer."""

import gzip
import json
import lzma
import os
import re
import shlex
import shutil
import socket
import string
import subprocess
import time

import pytest
import yaml

from harness.bans import lines, passing, reboot
from harness.feeds import mmdb
from harness.process import HEADGATE, REPOSITORY, run
from harness.site import resolves, start_resolver

A, B, C = "192.0.2.1", "192.0.2.2", "192.0.2.3"
NET, NET6 = "198.51.100.0/25", "2001:db8:1::/48"
CLOUD = json.dumps({
    "prefixes": [{"ip": A, "service": "CDN", "zone": 1}, {"ip": B, "service": "VM", "zone": 1}],
    "hooks": [{"ip": C, "service": "CDN", "zone": 2}], "names": ["*.example.org", "1.5"]}, indent=1)
GEO = mmdb({
    NET: {"country": {"iso_code": "NO"}, "autonomous_system_number": 64500},
    NET6: {"country": {"iso_code": "NO"}, "autonomous_system_number": 64501},
    A: {"country": {"iso_code": "AQ"}, "registered_country": {"iso_code": "NO"}},
    B: {"country": "Sweden", "country_code": "SE", "asn": "AS64502"}})
MANUAL = REPOSITORY / "docs/bans.md"
SERVICE = REPOSITORY / "docs/examples/headgate-feed.service"


def save(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)


def denying(*files):
    return {"sources": 1024, "deny": list(files), "rules": []}


def check(folder, name, content, options, status):
    save(folder / name, content)
    (folder / "rules.yaml").write_text(yaml.safe_dump(denying({"file": name, **options})))
    return run(HEADGATE, "check", "--json", "-c", folder / "rules.yaml", status=status)


# The file's name, its content and options, and for some addresses the entry and its line.
READABLE = [
    ("scored", f"# ip\tscore\n{A}\t10\n{NET} 9\n{B}|x|y\n", {}, [(A, 2), (NET, 3), (B, 4)]),
    ("ranges", f"\ufeffStart\tEnd\r\n\r\n{A}\t{B}\t24\r\n{C} - 192.0.2.9 x\r\n", {},
     [(f"{A}-{B}", 3), (f"{C}-192.0.2.9", 4)]),
    ("quoted.csv", f'name,"ip"\n"Net #1, Inc","{A}"\n,{B}\nA Net,{NET6},x\n', {"column": 2},
     [(A, 2), (B, 3), (NET6, 4)]),
    ("exits", f"Node 1\nExit {A} 2024-03-12\n  Exit   {B}; a, b\nExit {C} a,b\n",
     {"column": 2, "prefix": "Exit"}, [(A, 2), (B, 3), (C, 4)]),
    ("names", f'1 | Net #1; Inc | {A} | x\n2 | PJSC "Cut sho | {B} # x\n', {"column": 3},
     [(A, 1), (B, 2)]),
    ("wide.csv", "28.0.0.0,30.255.255.255,US\n2c10::,2c1f:ffff:ffff:ffff:ffff:ffff:ffff:ffff\n", {},
     [("28.0.0.0-30.255.255.255", 1), ("2c10::/12", 2)]),
    ("gap.csv", f"net,by\n{A},,{C}\n{NET},198.51.100.1,x\n", {"column": "net"},
     [(A, 2), (NET, 3)]),
    ("dirty", f"{A}\n{A}{B}\n192.0.02.3\n{B}\n", {"skip_bad": 2}, [(A, 1), (B, 4)]),
    ("plain.json", f"# Lines.\n{A} -{B}\n198.51.100.0 / 25\n", {"format": "lines"},
     [(f"{A}-{B}", 2), (NET, 3)]),
    ("header-only", "ip,score\n,\n", {}, []),
    ("joined.gz", gzip.compress(f"{A}\n".encode()) + gzip.compress(B.encode()), {},
     [(A, 1), (B, 2)]),
    ("all.JSON.gz", gzip.compress(CLOUD.encode()), {"key": "ip"},
     [(A, 4), (B, 9), (C, 16)]),
    ("where.json", CLOUD, {"where": {"service": "CDN"}, "key": "ip"}, [(A, 4), (C, 16)]),
    ("both.json", CLOUD, {"where": {"service": ["CDN", "VM"], "zone": 1}}, [(A, 4), (B, 9)]),
    ("key", CLOUD, {"format": "json", "key": "hooks"}, [(C, 16)]),
    ("lines.json", f'\ufeff{{"a":"{A}"}}\r\n{{"a":\n\n{{"a":"198.51.100.0\\/25"}}\n{{"n":2}}',
     {"skip_bad": 1}, [(A, 1), (NET, 4)]),
    ("empty.json", '{"prefixes": []}', {}, []),
    ("country.mmdb", GEO, {"country": ["no", "SE"]},
     [(NET, "country NO"), (NET6, "country NO"), (B, "country SE")]),
    ("asn.mmdb.gz", gzip.compress(GEO), {"asn": ["AS64501", 64502]},
     [(NET6, "asn 64501"), (B, "asn 64502")]),
]


def test_each_format_gives_its_entries_and_prints_back(headgate):
    headgate.start(denying())
    for name, content, options, entries in READABLE:
        save(headgate.folder / name, content)
        headgate.write(denying({"file": name, **options}))
        headgate.cli("reload")
        printed = headgate.cli("config").stdout
        assert yaml.safe_load(printed)["deny"][0].keys() == {"file", *options}, name
        assert headgate.json("check", "-c", "/dev/stdin", input=printed)["deny"] == len(entries)
        for entry, place in entries:
            found = headgate.json("explain", re.split("[-/]", entry)[0])["deny"]
            assert (found["entry"], found.get("value") or found["line"]) == (entry, place), name


REFUSED = [
    ("page", "\n<!DOCTYPE html>\n<p>429", {"skip_bad": 9}, "page:1: the file is not a list"),
    ("page.json.gz", gzip.compress(b"<html>"), {}, "HTML"),
    ("list.xz", lzma.compress(b"::"), {}, "an archive"),
    ("wide", A.encode("utf-16"), {}, "UTF-16"),
    ("unnamed", CLOUD, {}, "`format: json`"),
    ("database", GEO, {}, "`format: mmdb`"),
    ("apology", "Not Found\n", {}, "apology:1:"),
    ("blocked", "IP address blocked, slow down\n", {}, "blocked:1:"),
    ("log.csv", f"9.9.9.9,{A}\n", {}, "may be a range"),
    ("errors.json", '{"errors": [{"code": 9}], "messages": []}', {}, "holds no address"),
    ("open.json", f'{{"a":[\n{{"ip":"{A}"}},\n{{"ip":"{B}"}}\n', {"skip_bad": 9}, "not valid JSON"),
    ("excused", "429.\nslow.down\n", {"skip_bad": 9}, "no line is good"),
    ("dirty", f"{A}\nx\ny\n", {"skip_bad": 1}, "dirty:3:"),
    ("typo", f"192.0.2.300\n{A}\n", {}, "typo:1:"),
    ("no-header", f"deny {A}\n{B}\n", {}, "no-header:2:"),
    ("in-a-row", f"{NET}, {NET6}, {A}\n", {}, "one entry on each line"),
    ("commented", f"deny {A}\ndeny all; # x, {B}\n", {"column": 2}, "commented:2:"),
    ("backwards", f"{B},{A},tcp\n", {}, "`column`"),
    ("narrow", f"{A}\n", {"column": 3}, "no address in column 3"),
    ("other", f"{A}\n", {"prefix": "Exit"}, 'no line starts with "Exit"'),
    ("cut.gz", gzip.compress(lines(A, 99).encode())[:-9], {}, "cut short"),
    ("cut.json", CLOUD[:99], {"skip_bad": 9}, "cut.json:9: this is not valid JSON"),
    ("error.json", '{"error": "slow down"}', {}, "holds no address"),
    ("where.json", CLOUD, {"where": {"service": "DNS"}}, "`where` finds no address"),
    ("key.json", CLOUD, {"key": "names"}, "`key` finds no address"),
    ("column.json", CLOUD, {"column": 2}, 'key "column" does not apply'),
    ("bare.mmdb", GEO, {}, "either `country` or `asn`"),
    ("name.mmdb", GEO, {"country": "Norway"}, "two-letter codes"),
    ("absent.mmdb", GEO, {"country": "UK"}, "no network for country UK"),
    ("cut.mmdb", GEO[:999], {"asn": 1}, "cannot read it as a MaxMind DB"),
    ("loop.mmdb", b"\0\0\1" * 4 + GEO[12:], {"asn": 1}, "cannot read it as a MaxMind DB"),
]


@pytest.mark.parametrize("name, content, options, cause", REFUSED, ids=[row[0] for row in REFUSED])
def test_a_file_that_is_no_list_is_refused_with_the_cause(tmp_path, name, content, options, cause):
    assert cause in check(tmp_path, name, content, options, status=1).stderr


def test_the_size_limit_holds_after_unpacking(tmp_path):
    bomb = gzip.compress(b"\n" * (1 << 20)) * 257
    assert "limit of 256 MiB" in check(tmp_path, "bomb.gz", bomb, {}, status=1).stderr


def bounded_check(folder, rules):
    """Returns the error. A check that crawls or swells is ended by the limits, and has none."""
    (folder / "rules.yaml").write_text(rules)
    result = subprocess.run(["prlimit", "--cpu=5", f"--data={600 << 20}", HEADGATE, "check", "-c",
                             folder / "rules.yaml"], capture_output=True, text=True)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.unsanitized
@pytest.mark.parametrize("name, piece, count, cause", [
    ("objects.json", "[{},{}]", 9_000_000, "holds no address"),
    ("deep.json", "[", 9_000_000, "limit of 64 levels"),
    ("line", f"{A},", 10_000_000, "line:1: the line is longer than the limit")])
def test_a_huge_list_is_refused_in_little_time_and_memory(tmp_path, name, piece, count, cause):
    save(tmp_path / name, (piece * count).replace("][", ","))
    assert cause in bounded_check(tmp_path, f"{{rules: [], deny: {{file: {name}}}}}")


@pytest.mark.unsanitized
@pytest.mark.parametrize("items, cause", [
    (f"&a '{' ' * 2_000_000}{A}'" + ", *a" * 100_000, "limit of 4096 bytes"),
    (f"&a '{' ' * 4000}{A}'" + ", *a" * 400_000, "aliases expand"),
    ("&a {%s}, &b [%s]" % (",".join(f"k{n}: 1" for n in range(63)), "*a," * 64)
     + ", {<<: *b}" * 50_000, "limit of 500000 values"),
    (",".join(f"{{file: list, column: 2, skip_bad: {n}}}" for n in range(1000)), "too many sets")],
    ids=["long-value", "aliases", "merges", "options"])
def test_rules_that_multiply_work_are_refused_before_it_is_done(tmp_path, items, cause):
    """Column 2 is empty, so reading the list even once would give another error."""
    save(tmp_path / "list", f"{A}\n" * 100_000)
    assert cause in bounded_check(tmp_path, f"rules: []\ndeny: [{items}]")


def test_an_upgrade_keeps_the_lists_that_it_now_refuses(headgate, link):
    files = {"pair.txt": f"{A}, {C},\n", "lines.json": "192.0.2.4\n",
             "stream.json": json.dumps({"new": ["192.0.2.5"], "deleted": ["192.0.2.6"]})}
    listed = [f"192.0.2.{n}" for n in range(1, 7)]
    for name, content in files.items():
        save(headgate.folder / name, content)
    headgate.write(denying(*({"file": name} for name in files)))
    fields = ["headgate rules snapshot 1", headgate.folder, headgate.rules_path,
              headgate.rules_path.read_text(),
              *(field for name in files for field in (headgate.folder / name, files[name]))]
    headgate.state_dir.mkdir()
    save(headgate.state_dir / "rules.snapshot",  # as 0.2.0 writes it
         b"".join(len(str(field)).to_bytes(8, "little") + str(field).encode() for field in fields))
    for refreshed in (files["pair.txt"], "192.0.2.8, 192.0.2.9,\n"):
        save(headgate.folder / "pair.txt", refreshed)
        headgate.start()
        assert passing(link, *listed, "192.0.2.8") == ["192.0.2.8"]
        assert held_back(headgate) == list(files)
        reboot(headgate)
    headgate.start()
    assert "pair.txt:1: the line has both" in headgate.cli("reload", status=1).stderr
    headgate.write(denying({"file": "lines.json", "format": "lines"},
                           {"file": "stream.json", "key": "new"}))
    headgate.cli("reload")
    assert held_back(headgate) == [] and passing(link, *listed[3:]) == listed[5:]


def test_the_manuals_rule_for_a_country_spares_the_hosts_own_calls(headgate, link):
    example = next(text for text in re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
                   if "country" in text)
    abroad = link.client_address[4]
    (headgate.folder / "feeds").mkdir()
    save(headgate.folder / "feeds/GeoLite2-Country.mmdb",
         mmdb({abroad: {"country": {"iso_code": "AQ"}}}))
    start_resolver(link.client)
    listener = link.client.socket(socket.AF_INET)
    listener.bind(("", 443))
    listener.listen()
    headgate.start({"sources": 1024, **yaml.safe_load(example)})
    assert resolves(link.edge, abroad)
    call = link.edge.socket(socket.AF_INET)
    call.connect((abroad, 443))
    with listener.accept()[0] as served:
        served.sendall(b"hello")
        assert call.recv(9) == b"hello"
    assert passing(link, abroad, A) == [A]


def test_what_was_left_out_gets_a_warning(tmp_path):
    assert re.search(r"skipped 2 bad lines.*dirty:2:",
                     check(tmp_path, "dirty", f"{A}\nx\ny", {"skip_bad": 5}, status=0).stderr)
    assert re.search(r"typo.json:2: left out.*192.0.2.300", check(
        tmp_path, "typo.json", f'["{A}", "1.2.3", "12:30",\n"192.0.2.300"]', {}, status=0).stderr)
    assert "no network for country UK" in check(
        tmp_path, "geo.mmdb", GEO, {"country": ["AQ", "UK"]}, status=0).stderr


def test_a_database_is_enforced_and_has_a_last_good_copy(headgate, link):
    database = headgate.folder / "geo.mmdb.gz"
    save(database, gzip.compress(GEO))
    headgate.start(denying({"file": database.name, "country": "AQ"}))
    assert passing(link, A, B, C) == [B, C]
    assert f"({database}, country AQ)" in headgate.cli("explain", A).stdout
    save(database, gzip.compress(mmdb({C: {"country": {"iso_code": "AQ"}}})))
    headgate.cli("reload", "--lists")
    save(database, database.read_bytes()[:50])
    reboot(headgate)
    assert "last good copy" in headgate.start().log
    assert passing(link, A, B, C) == [A, B]


def test_a_list_is_as_old_as_the_copy_in_force(headgate):
    feed = headgate.folder / "feed.txt"
    save(feed, A)
    os.utime(feed, (time.time() - 86400,) * 2)
    headgate.start(denying({"file": feed.name}))
    save(feed, B)
    assert headgate.metrics().sum("headgate_list_age_seconds") == pytest.approx(86400, abs=600)
    headgate.cli("reload", "--lists")
    assert headgate.metrics().sum("headgate_list_age_seconds") < 600


def test_one_file_with_two_selections_falls_back_as_a_whole(headgate, link):
    feed = headgate.folder / "cloud.json"
    save(feed, json.dumps({"good": A, "bad": [A, B]}))
    allowed = {"file": feed.name, "key": "good"}
    headgate.start({**denying({"file": feed.name, "key": "bad"}), "allow": allowed, "rules": [
        {"name": "same", "match": {"from": [dict(allowed)]}, "rate": "9/s"}]})
    printed = yaml.safe_load(headgate.cli("config").stdout)
    assert printed["allow"] is printed["rules"][0]["match"]["from"]
    assert headgate.metrics().sum("headgate_list_entries") == 3
    save(feed, json.dumps({"good": B}))
    reboot(headgate)
    headgate.start()
    assert passing(link, A, B) == [A]


def held_back(headgate):
    status = headgate.json("status")
    assert status["degraded"] == ("stale_lists" in status)
    return [os.path.basename(path) for path in status.get("stale_lists", [])]


@pytest.mark.parametrize("key, good, broken, client, cause", [
    ("deny", "100.64.0.0/22", "100.64.0.0/2", "100.99.0.1", "grew from 1024 to 1073741824 IPv4"),
    ("deny", "2600::/48", "2600::/8", "2601::1", "IPv6"),
    ("allow", NET, "", "198.51.100.1", "shrank from 128 to 0 IPv4"),
    ("allow", f"{A}\n{NET6}", A, "2001:db8:1::1", "to 0 IPv6")])
def test_a_feed_that_was_cut_short_waits_for_a_plain_reload(headgate, link, key, good, broken,
                                                            client, cause):
    feed, other = headgate.folder / "feed.txt", headgate.folder / "other.txt"
    save(feed, good)
    save(other, B)
    rules = denying({"file": other.name}, NET, NET6)
    rules.setdefault(key, []).append({"file": feed.name})
    headgate.start(rules)
    save(feed, broken)
    save(other, C)
    for _ in range(2):
        assert cause in headgate.cli("reload", "--lists", status=1).stderr
        assert held_back(headgate) == [feed.name]
        assert passing(link, client, B, C) == [client, B]
    assert ("shrunk_lists" in headgate.json("status")) == (key == "allow")
    reboot(headgate)
    assert cause in headgate.start().log
    assert held_back(headgate) == [feed.name] and passing(link, client) == [client]
    headgate.cli("reload")
    assert held_back(headgate) == [] and passing(link, client) == []


def test_a_feed_is_judged_by_the_addresses_that_it_covers(headgate):
    allowed, denied = headgate.folder / "allowed", headgate.folder / "denied"

    def refresh(path, content):
        save(path, content)
        status = headgate.cli("reload", "--lists", status=None).returncode
        assert status == bool(held_back(headgate))
        return held_back(headgate)

    save(allowed, lines("192.0.2.0", 256))
    save(denied, f"11.0.0.0/16\n{A}")
    headgate.start({**denying({"file": denied.name}), "allow": {"file": allowed.name}})
    assert refresh(allowed, "192.0.2.0/24") == []
    assert refresh(allowed, f"{B}\n{A}\n" * 128) == ["allowed"]
    assert refresh(allowed, "192.0.2.0/25") == []
    assert refresh(denied, A) == refresh(denied, "") == refresh(denied, lines(A, 50)) == []
    assert refresh(denied, A) == ["denied"]


def run_service(headgate, folder, url):
    """Runs the unit's commands as systemd would. Returns whether all of them succeeded."""
    def settings(name):
        return map(shlex.split, re.findall(rf"^{name}=(.*)", SERVICE.read_text(), re.MULTILINE))

    variables = dict(word.split("=", 1) for words in settings("Environment") for word in words)
    env = {name: value for name, value in headgate.env.items() if "proxy" not in name.lower()}
    env["PATH"] = f"{HEADGATE.parent}:{os.environ['PATH']}"

    def succeeds(words):
        return not headgate.namespace.run(
            *(string.Template(word).substitute(variables, URL=url) for word in words),
            cwd=folder, env=env, status=None).returncode

    succeeded = all(map(succeeds, settings("ExecStart")))
    assert all(map(succeeds, settings("ExecStopPost")))
    return succeeded


def test_the_example_service_installs_only_a_good_download(headgate, link):
    site, feeds = headgate.folder / "site", headgate.folder / "feeds"
    site.mkdir()
    feeds.mkdir()
    for name, content in {"good": f'{{"cidr": "{B}"}}\n', "page": "<html>", "empty": "",
                          "own-subnet": '{"cidr": "198.18.0.0/16"}'}.items():
        save(site / name, content)
    old = json.dumps({"cidr": A})
    save(feeds / "drop.json", old)
    headgate.start(denying({"file": "feeds/drop.json"}))
    headgate.namespace.start("/usr/bin/python3", "-u", "-m", "http.server", "-b", "127.0.0.1",
                             "-d", site, 8080).wait_for_log("Serving")
    for name in ("missing", "page", "empty", "own-subnet"):
        assert not run_service(headgate, feeds, f"http://127.0.0.1:8080/{name}")
        assert [path.read_text() for path in feeds.iterdir()] == [old]
    assert run_service(headgate, feeds, "http://127.0.0.1:8080/good")
    assert passing(link, A, B) == [A]


def test_systemd_accepts_the_example_units(tmp_path):
    """It looks for programs only in its own folders, so the copy has the built one's path."""
    (tmp_path / SERVICE.name).write_text(SERVICE.read_text().replace("=headgate ", f"={HEADGATE} "))
    timer = shutil.copy(SERVICE.with_suffix(".timer"), tmp_path)
    result = run("systemd-analyze", "verify", tmp_path / SERVICE.name, timer)
    assert "headgate-feed" not in result.stderr
