"""The manual's links, and the paths of its pages that the source names, all lead somewhere."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import yaml
from markdown_it import MarkdownIt
from markdown_it.token import Token

from rollcage.api.verdicts import Reason
from tests.support.sim import HANG_ONCE, simulated

ROOT = next(path for path in Path(__file__).resolve().parents if (path / "docs").is_dir())
FOLDERS = [
    "agent",
    "benchmarks",
    "charts",
    "crds",
    "docs",
    "examples",
    "manifests",
    "operator",
    "scripts",
    "tests",
]
FILES = [
    path
    for path in (*ROOT.glob("*"), *(p for name in FOLDERS for p in (ROOT / name).rglob("*")))
    if path.is_file() and "__pycache__" not in path.parts
]
PAGES = [path for path in FILES if path.suffix == ".md"]


@cache
def tokens(page: Path) -> list[Token]:
    return MarkdownIt().enable("table").parse(page.read_text())


def links(page: Path) -> Iterator[str]:
    for token in tokens(page):
        for child in token.children or []:
            target = child.attrs.get("href") or child.attrs.get("src")
            if target and not urlsplit(target).scheme:
                yield target


def anchors(page: Path) -> set[str]:
    """The anchors that GitHub gives to a page's headings."""
    found = tokens(page)
    titles = (found[i + 1].content for i, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(link: str, page: Path) -> bool:
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor_resolves():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [f"{page}: {link}" for page, link in found if not resolves(link, page)] == []


def test_every_page_that_the_source_names_exists():
    pattern = re.compile(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?")
    sources = (path for path in FILES if path.suffix != ".md")
    found = [(p, name) for p in sources for name in pattern.findall(p.read_text(errors="ignore"))]
    assert len(found) > 10
    assert [f"{p}: {name}" for p, name in found if not resolves(name, ROOT / "README.md")] == []


def test_the_index_links_every_page():
    index = ROOT / "docs/README.md"
    linked = {index.parent / link for link in links(index)}
    assert set(index.parent.rglob("*.md")) - linked == {index}


def test_the_tutorial_shows_the_manifest_that_it_applies():
    (shown,) = (token for token in tokens(ROOT / "docs/tutorial.md") if token.info == "yaml")
    applied = (ROOT / "manifests/batch.yaml").read_text()
    assert yaml.safe_load(shown.content) == yaml.safe_load(applied)


def test_every_reason_is_in_the_manual():
    page = (ROOT / "docs/reference/verdicts.md").read_text()
    missing = [reason.value for reason in Reason if f"`{reason}`" not in page]
    assert not missing, "add these to docs/reference/verdicts.md"


@simulated
async def test_the_test_that_contributors_are_shown(sim):
    program = (ROOT / "CONTRIBUTING.md").read_text().partition("```py\n")[2].partition("```")[0]
    exec(program, names := {"simulated": lambda test: test, "HANG_ONCE": HANG_ONCE})
    await names["test_a_preempted_episode_restarts"](sim)
