from pathlib import Path

from bishop_hw.tables import renewed


def test_the_reference_page_matches_the_definitions():
    page = (Path(__file__).parents[2] / "docs/reference/isa.md").read_text("utf-8")
    assert page == renewed(page), "run: python -m bishop_hw.tables docs/reference/isa.md"
