"""The manual against the code."""

import re
import subprocess
import sys
from pathlib import Path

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
