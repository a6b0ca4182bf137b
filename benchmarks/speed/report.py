"""Results as Markdown tables and as a chart."""

import math
from typing import Any, NamedTuple


class Table(NamedTuple):
    title: str
    note: str
    rows: list[dict[str, Any]]  # A cell is text, a number, or None for no number.

    def __str__(self):
        columns = list(dict.fromkeys(column for row in self.rows for column in row))
        cells = [[_format_cell(row.get(column, "")) for column in columns] for row in self.rows]
        lines = [f"| {' | '.join(line)} |" for line in [columns, ["---"] * len(columns), *cells]]
        return "\n".join([f"## {self.title}", "", self.note, "", *lines, ""])


def check_at_least(column, value, target):
    return _build_result_cells(column, value, f"≥ {target:g}", value >= target)


def check_at_most(column, value, target):
    return _build_result_cells(column, value, f"≤ {target:g}", value <= target)


def _build_result_cells(column, value, target, is_met):
    if math.isnan(value):
        return {column: None, "target": target, "result": "not measured"}
    return {column: value, "target": target, "result": "met" if is_met else "missed"}


def _format_cell(cell):
    if isinstance(cell, float):
        return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"
    return "–" if cell is None else str(cell)


def draw_chart(table, peers, machine, path):
    """Save a bar chart of each peer's time divided by fastmlp's, for each shape in `table`."""
    from matplotlib.figure import Figure

    rows = [row for row in table.rows if isinstance(row.get("fastmlp"), float)]
    figure = Figure(figsize=(12, 4.6), dpi=150, layout="constrained")
    axes = figure.subplots()
    width = 0.84 / len(peers)
    colors = ["#e69f00", "#d55e00", "#0072b2", "#cc79a7"]
    for peer_index, (peer, color) in enumerate(zip(peers, colors, strict=False)):
        offset = (peer_index - (len(peers) - 1) / 2) * width
        ratios = {
            row_index + offset: row[peer] / row["fastmlp"]
            for row_index, row in enumerate(rows)
            if isinstance(row[peer], float)
        }
        if ratios:
            heights = [ratio - 1 for ratio in ratios.values()]
            bars = axes.bar(list(ratios), heights, width * 0.92, 1, label=peer, color=color)
            labels = [f"{ratio:.{0 if ratio >= 10 else 1}f}×" for ratio in ratios.values()]
            axes.bar_label(bars, labels, padding=2, fontsize=6.5)
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter("{x:g}×")
    axes.yaxis.set_minor_formatter("")
    axes.axhline(1, color="black", linewidth=0.8)
    names = [f"{row['parameters']}\n{row['network'].split(', ')[1]}" for row in rows]
    axes.set_xticks(range(len(rows)), names, fontsize=8)
    axes.set_xlabel("Parameters")
    axes.set_ylabel("The peer's time over fastmlp's")
    axes.set_title(machine, fontsize=9, color="dimgrey")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.suptitle("How many times faster fastmlp trains (Adam, float32)")
    figure.savefig(path)
