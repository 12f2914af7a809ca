"""The fenced blocks of the manual's pages, and the comments before them that say how they run.

<!-- keeps running -->     The reader leaves it running, and goes on in another terminal.
<!-- not run: REASON -->   It is only parsed.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{p.name}" for p in ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(
    r'^(?:<!-- ([^\n]*) -->\n+)?```(\w*)(?: title="([^"\n]+)")?\n(.*?)^```$', re.M | re.S
)


@dataclass(frozen=True)
class Block:
    marker: str
    language: str
    file: str  # its title, under which the reader saves it
    text: str

    @property
    def is_run(self):
        is_code = self.language in ("sh", "python") and not self.file
        return is_code and not self.marker.startswith("not run: ")


def blocks_of(page):
    return [Block(*groups) for groups in _BLOCK.findall((ROOT / page).read_text("utf-8"))]
