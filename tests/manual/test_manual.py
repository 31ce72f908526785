"""The manual's links lead somewhere, and its page of settings is that of today's code."""

import re
from pathlib import Path

import pytest

from docs import list_settings

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Returns the anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Returns the file and the anchor of each link within the project."""
    found = re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_every_page_and_picture_is_linked_to():
    linked = {file for page in PAGES for file, _ in links(page) if file != page}
    assert {*PAGES, *ROOT.glob("docs/images/*")} - linked <= {ROOT / "README.md"}


def test_the_page_of_settings_is_current_and_describes_each():
    assert list_settings.PAGE.read_text() == list_settings.page(), "Run `make docs`."
