"""Text that a spreadsheet shows as text, instead of running it as a formula."""

from __future__ import annotations

_FORMULA_STARTS = ("=", "+", "-", "@")


def safe_cell(text: str) -> str:
    """Put an apostrophe before text that could pass for a formula. `original_cell` undoes it."""
    return f"'{text}" if _needs_apostrophe(text) else text


def original_cell(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _needs_apostrophe(cell) else cell


def _needs_apostrophe(text: str) -> bool:
    # Looking past apostrophes gives text that already has some one more, so that it too comes back as it was.
    bare = text.lstrip("'")
    return bare.startswith(("\t", "\r", "\n")) or bare.lstrip().startswith(_FORMULA_STARTS)
