"""Every relative link in the manual leads somewhere, and the index leads to every page."""

import re

import pytest

from support.paths import SOURCE_DIR

README = SOURCE_DIR / "README.md"
INDEX = SOURCE_DIR / "docs/README.md"
MANUAL = sorted(SOURCE_DIR.glob("docs/**/*.md"))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```$", "", page.read_text())


def anchors(page):
    """As GitHub makes them from headings, which may be links."""
    headings = re.findall(r"(?m)^#+ (.*)$", re.sub(r"\]\([^)]*\)", "", prose(page)))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^):]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize(
    "page",
    [README, SOURCE_DIR / "CHANGELOG.md", *MANUAL],
    ids=lambda page: str(page.relative_to(SOURCE_DIR)),
)
def test_every_link_has_its_file_and_its_heading(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_links_to_headings_are_found():
    assert any(anchor for page in MANUAL for _, anchor in links(page))


def test_the_readme_links_to_the_index():
    assert INDEX in {file for file, _ in links(README)}


def test_the_index_links_to_every_page():
    assert set(MANUAL) - {file for file, _ in links(INDEX)} == {INDEX}
