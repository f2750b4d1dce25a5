# SPDX-License-Identifier: MIT
"""The manual's links lead somewhere, its indexes list every page, and the rules are valid."""

import re

import yaml

from harness.feeds import write_example_list
from harness.process import HEADGATE, REPOSITORY, run

README = REPOSITORY / "README.md"
PAGES = sorted(REPOSITORY.glob("docs/*.md"))
DEV_INDEX = REPOSITORY / "docs/dev/README.md"
DEV_PAGES = sorted(DEV_INDEX.parent.glob("*.md"))
EVERY_PAGE = (README, *PAGES, *DEV_PAGES)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """GitHub names a heading in lower case, without punctuation, and with hyphens for spaces."""
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)}


def relative_links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if "://" not in link]


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_relative_link_and_anchor_resolves():
    links = [(page, link) for page in EVERY_PAGE for link in relative_links(page)]
    assert links
    assert [f"{page.name}: {link}" for page, link in links if not resolves(page, link)] == []


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\(docs/([^)]+)\)", README.read_text(), re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES]


def test_the_developers_index_lists_every_page():
    listed = re.findall(r"^\| \[[^]]+\]\(([^)]+)\)", DEV_INDEX.read_text(), re.MULTILINE)
    assert sorted([*listed, DEV_INDEX.name]) == [page.name for page in DEV_PAGES]


def test_no_installed_page_links_to_the_developers_pages():
    assert [f"{page.name}: {link}" for page in PAGES for link in relative_links(page)
            if link.startswith("dev/")] == []


def test_every_page_that_the_code_names_exists():
    sources = [path for folder in ("bpf", "include", "user", "scripts", "tests", "docs/examples")
               for path in (REPOSITORY / folder).rglob("*") if path.is_file()]
    named = {name for path in sources if path.suffix != ".pyc"
             for name in re.findall(r"docs/[\w/-]+\.md", path.read_text(errors="replace"))}
    assert named
    assert [name for name in named if not (REPOSITORY / name).exists()] == []


def as_rules_file(example):
    """An example may be a whole file, some top-level keys, some rules, or one rule's overrides."""
    if isinstance(example, list):
        return {"rules": example}
    if "overrides" in example:
        return {"rules": [{"name": "web", "rate": "20/s", **example}]}
    return {"rules": [], **example}


def test_every_example_of_the_rules_file_is_valid(tmp_path):
    texts = [text for page in EVERY_PAGE
             for text in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.DOTALL)
             if "scrape_configs" not in text]
    assert texts
    run("openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=site",
        "-out", tmp_path / "site.pem", "-keyout", tmp_path / "site.key")
    for text in texts:
        for options in re.findall(r"\{file: (?:[^{}]|\{[^{}]*\})*\}", text):
            write_example_list(tmp_path, yaml.safe_load(options))
        (tmp_path / "rules.yaml").write_text(yaml.safe_dump(as_rules_file(yaml.safe_load(text))))
        run(HEADGATE, "check", "-c", tmp_path / "rules.yaml")
