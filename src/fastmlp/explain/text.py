"""Plain-text tables."""

from collections.abc import Sequence


def align_columns(rows: Sequence[Sequence[str]], alignments: str) -> str:
    """Return `rows` as padded columns. `alignments` has "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{side}{width}" for side, width in zip(alignments, widths, strict=True)]
    return "\n".join("  ".join(map(format, row, specs, strict=True)).rstrip() for row in rows)
