"""Rendering of a trace's equations as plain text or HTML, and the summary of a deep trace."""

from collections.abc import Iterable
from html import escape
from textwrap import indent

import numpy as np

from fastmlp.explain.text import align_columns
from fastmlp.explain.trace_data import TraceData
from fastmlp.explain.trace_equations import (
    MAX_DISPLAYED_ITEMS,
    Matrix,
    NumberFormat,
    Part,
    Remark,
    Section,
    build_cost_section,
    build_equation_sections,
)

MAX_EQUATION_LAYERS = 6  # A trace with more weight layers is displayed as a summary.


def render_text(sections: Iterable[Section]) -> str:
    def render_part(part: Part) -> str:
        caption, rows = _tabulate_part(part)
        if not rows:
            return caption
        return f"{caption}\n{indent(align_columns(rows, '<'.ljust(len(rows[0]), '>')), '  ')}"

    return "\n\n".join(
        "\n".join(
            [_format_heading(section), indent("\n".join(map(render_part, section.parts)), "  ")]
        )
        for section in sections
    )


def render_html(sections: Iterable[Section]) -> str:
    def render_part(part: Part) -> str:
        caption, rows = _tabulate_part(part)
        cells = ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
        table = f"<table><tr>{'</tr><tr>'.join(cells)}</tr></table>" if rows else ""
        return f"<pre style='margin:0'>{escape(caption)}</pre>{table}"

    return "".join(
        f"<details open=''><summary><b>{escape(_format_heading(section))}</b></summary>"
        f"{''.join(map(render_part, section.parts))}</details>"
        for section in sections
    )


def build_display_sections(trace: TraceData) -> Iterable[Section]:
    """Return the equations of a shallow trace, or the cost and per-layer norms of a deep one."""
    if len(trace.layers) <= MAX_EQUATION_LAYERS:
        return build_equation_sections(trace)
    columns = {"a": "‖a(l+1)‖"}
    if trace.y is not None:
        columns |= {"delta": "‖δ(l+1)‖", "weight_gradient": "‖∇W(l)‖"}
    rows = [
        [str(n), *(f"{np.hypot.reduce(getattr(layer, name).ravel()):.3g}" for name in columns)]
        for n, layer in enumerate(trace.layers, start=1)
    ]
    edge_count = MAX_DISPLAYED_ITEMS // 2
    if len(rows) > MAX_DISPLAYED_ITEMS:
        rows[edge_count:-edge_count] = [["…"] * len(rows[0])]
    table = align_columns([["l", *columns.values()], *rows], "<" + ">" * len(columns))
    hint = "print(trace) shows every equation, and trace.layers holds every value."
    remarks = [Remark(f"Norms by layer\n{indent(table, '  ')}"), Remark(hint)]
    summary = Section(f"Trace of {len(trace.layers)} weight layers", "", remarks)
    return [summary] if trace.y is None else [summary, build_cost_section(trace, NumberFormat())]


def _format_heading(section: Section) -> str:
    return f"{section.title}: {section.formula}" if section.formula else section.title


def _tabulate_part(part: Part) -> tuple[str, list[list[str]]]:
    """Return the text of `part`, and for a matrix its cells, with the biases as the last column."""
    if not isinstance(part, Matrix):
        return part.text if isinstance(part, Remark) else part, []

    def format_label(preposition: str, index: int) -> str:
        return f"{preposition} {index + 1}" if index < MAX_DISPLAYED_ITEMS else "…"

    labels = [format_label("from", j) for j in range(len(part.rows[0]))]
    rows = [["", *labels, *["bias"][: len(part.biases)]]]
    rows += [
        [format_label("to", i), *row, *part.biases[i : i + 1]] for i, row in enumerate(part.rows)
    ]
    axes = f"rows: units of layer {part.n + 1}; columns: units of layer {part.n}"
    return f"{part.name}  ({axes})", rows
