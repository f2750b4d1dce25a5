# SPDX-License-Identifier: MIT
"""incident --html: one page that stands alone, and that a browser shows well."""

import html.parser
import json
import re

import pytest

from harness.incidents import PROTECT, settled, syn_flood

MARKUP = "</td><script>alert(1)</script><img src='x' onerror=\"y\">&amp;" + "w" * 90


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def page(headgate, link, tmp_path):
    headgate.start(PROTECT)
    syn_flood(link).wait()
    incident = settled(headgate)
    headgate.cli("ban", "192.0.2.9", "--for", "1m", "--reason", MARKUP)
    headgate.cli("incident", incident["id"], "--html", tmp_path / "page.html")
    return tmp_path / "page.html", incident


def test_it_has_no_script_loads_nothing_and_keeps_text_as_text(page):
    path, incident = page
    parsed = Page(path)
    assert "svg" in parsed.tags and not parsed.tags & {"script", "img", "link", "iframe", "a"}
    assert not parsed.attributes & {"src", "href", "onerror"}
    assert not re.search(r"url\(|@import", path.read_text())
    assert MARKUP in parsed.text and incident["summary"] in parsed.text


def chromium(link, path, *options):
    return link.client.run("chromium", "--headless", "--no-sandbox", "--disable-gpu",
                           "--disable-background-networking", "--no-proxy-server",
                           f"--user-data-dir={path.parent}/profile", *options, path.as_uri(),
                           env={"HOME": str(path.parent), "TMPDIR": str(path.parent),
                                "PATH": "/usr/bin:/usr/sbin"}, timeout=180).stdout


@pytest.mark.slow
def test_chromium_fits_it_to_a_phone_and_shows_it_light_dark_and_printed(page, link):
    """A page of the test's own puts it in a frame of a phone's width, and measures it."""
    path, _ = page
    probe = path.with_name("probe.html")
    probe.write_text("""<iframe src="page.html" width="360" height="2000" onload="
        const page = this.contentDocument, style = this.contentWindow.getComputedStyle(page.body);
        document.title = JSON.stringify([page.documentElement.scrollWidth, style.backgroundColor,
            page.querySelector('path.refused').getBoundingClientRect().height])"></iframe>""")
    for scheme, paper in ((1, "rgb(255, 255, 255)"), (0, "rgb(18, 22, 28)")):
        dump = chromium(link, probe, "--allow-file-access-from-files", "--dump-dom",
                        f"--blink-settings=preferredColorScheme={scheme}")
        width, background, flood_height = json.loads(re.search("<title>(.*)</title>", dump)[1])
        assert width <= 360 and background == paper and flood_height > 80
    chromium(link, path, f"--print-to-pdf={path.with_suffix('.pdf')}")
    assert len(re.findall(rb"/Type /Page\b", path.with_suffix(".pdf").read_bytes())) in (1, 2)
