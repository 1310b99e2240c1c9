"""The manual against the code."""

import re
import subprocess
import sys
from pathlib import Path

from glidepool.pool.ledger.transitions import TRANSITIONS

TOP = Path(__file__).parents[2]


def test_the_settings_page_is_what_the_code_says():
    made = subprocess.run(
        [sys.executable, TOP / "docs/settings.py"], capture_output=True, text=True, check=True
    )
    assert (TOP / "docs/settings.md").read_text() == made.stdout, "run: make docs"


def test_every_link_leads_to_a_file():
    pages = [TOP / "README.md", *TOP.glob("docs/**/*.md")]
    links = [
        page.parent / link
        for page in pages
        for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []


def anchors(page):
    """Those that GitHub makes of a page's headings."""
    prose = re.sub(r"(?ms)^```.*?^```", "", page.read_text())
    headings = re.findall(r"(?m)^#+ (.*)", prose)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_to_a_section_leads_to_a_heading():
    links = [
        (page.parent / file if file else page, anchor)
        for page in [*TOP.glob("*.md"), *TOP.glob("docs/**/*.md")]
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#([^)]+)", page.read_text())
    ]
    assert links
    assert [f"{page}#{anchor}" for page, anchor in links if anchor not in anchors(page)] == []


def test_every_module_that_a_page_names_is_there():
    text = "".join(page.read_text() for page in TOP.glob("docs/**/*.md"))
    named = re.findall(
        r"`((?:frontend|sim|factory|data|pool|pilot|tests)/[\w/]*(?:/|\.py|\.j2))`", text
    )
    assert named
    assert [path for path in named if not (TOP / path).exists()] == []


def test_the_table_of_a_pilots_states_is_the_codes():
    page = (TOP / "docs/architecture.md").read_text()
    rows = re.findall(r"^\| ([A-Z_]+) \| ([a-z, ]+) \| ([a-z]+) \|$", page, re.MULTILINE)
    told = {event: dict.fromkeys(before.split(", "), after) for event, before, after in rows}
    moving = {
        event.name: moves
        for event, moves in TRANSITIONS.items()
        if list(moves) != list(moves.values())
    }
    assert told == moving
