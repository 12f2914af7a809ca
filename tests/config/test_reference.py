from pathlib import Path

import pytest

from feddet.config.reference import TABLES, with_tables


@pytest.mark.parametrize("marker", TABLES)
def test_the_documented_tables_are_the_real_ones(marker):
    pages = [path.read_text("utf-8") for path in (Path(__file__).parents[2] / "docs").rglob("*.md")]
    (page,) = [page for page in pages if marker in page]
    assert page == with_tables(page), "run `make docs`"
