"""Rendering of a trace's equations as LaTeX math, in a document or in Markdown."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fastmlp.explain.trace_data import TraceData
from fastmlp.explain.trace_equations import (
    BLANK,
    Matrix,
    Remark,
    Section,
    build_equation_sections,
    build_number_format,
)

PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath,graphicx}
\usepackage[margin=2cm]{geometry}
"""
DEFAULT_DECIMALS = 4
MAX_ROW_LENGTH = 80  # A matrix with more characters in a row is scaled to the line width.

SYMBOLS = {
    BLANK: r"\underline{\hspace{3em}}",
    "(1/m)": r"\tfrac{1}{m}",
    "(λ/2)": r"\tfrac{\lambda}{2}",
    "new ": r"\text{new }",
    "½": r"\tfrac{1}{2}",
    "²": "^2",
    "‖": r"\Vert ",
    "×": r" \times ",
    "⊙": r"\odot",
    "←": r"\leftarrow",
    "…": r"\dots",
    "Σ": r"\sum",
    "∇": r"\nabla ",
    "∂": r"\partial ",
    "α": r"\alpha",
    "δ": r"\delta",
    "λ": r"\lambda",
}
FUNCTION_NAME = r"[A-Za-z][A-Za-z0-9_]+"
TOKEN = re.compile(
    r"(?P<tensor>[zaδWb])\((?P<layer>\d+)\)(?:\[(?P<index>[\d,]+)\])?(?P<transpose>ᵀ)?"
    r"|e(?<=\de)(?P<exponent>[-+]\d+)"
    rf"|(?P<symbol>{'|'.join(map(re.escape, SYMBOLS))})"
    rf"|(?P<function>{FUNCTION_NAME})"
    r"|(?P<separator>, (?=[ab]\())"  # Between two equations.
)


def render_latex(trace: TraceData, decimals: int, hide: Iterable[str]) -> str:
    """Return the body of a document. Equations are inline math, so that long ones wrap."""
    blocks = []
    for title, formula, parts in _build_sections(trace, decimals, hide):
        heading = rf"\textbf{{{title}}}" + (f": ${_convert_equation(formula)}$" if formula else "")
        lines = [heading + r"\par\nopagebreak"]
        for part in parts:
            if isinstance(part, Matrix):
                text = r" \qquad ".join(rf"\mbox{{${math}$}}" for math in _convert_matrix(part))
                if max(len("  ".join(row)) for row in part.rows) > MAX_ROW_LENGTH:
                    text = rf"\resizebox{{0.9\linewidth}}{{!}}{{{text}}}"
            elif isinstance(part, Remark):
                text = part.text.replace("…", r"\dots{}")
            else:
                text = f"${_convert_equation(part)}$"
            lines.append(rf"\smallskip\hangindent=3em\quad {text}\par")
        blocks.append("\n".join([r"\begin{flushleft}", *lines, r"\end{flushleft}", ""]))
    return "\n".join(blocks)


def wrap_document(body: str) -> str:
    return f"{PREAMBLE}\\begin{{document}}\n{body}\\end{{document}}\n"


def render_markdown(trace: TraceData, decimals: int, hide: Iterable[str]) -> str:
    blocks = []
    for title, formula, parts in _build_sections(trace, decimals, hide):
        blocks.append(f"#### {title}")
        for part in filter(None, [formula, *parts]):
            if isinstance(part, Matrix):
                blocks.append("$$\n" + r" \qquad ".join(_convert_matrix(part)) + "\n$$")
            elif isinstance(part, Remark):
                blocks.append(part.text)
            else:
                blocks.append(f"$$\n{_convert_equation(part)}\n$$")
    return "\n\n".join(blocks) + "\n"


def _build_sections(trace: TraceData, decimals: int, hide: Iterable[str]) -> Iterator[Section]:
    """Return the sections, with "f" for each activation name that is not safe in LaTeX."""
    layers = tuple(
        layer if re.fullmatch(FUNCTION_NAME, layer.activation) else replace(layer, activation="f")
        for layer in trace.layers
    )
    style = build_number_format(trace, decimals, hide)
    return build_equation_sections(replace(trace, layers=layers), style)


def _convert_matrix(matrix: Matrix) -> list[str]:
    """Return the equation of the weights, and that of the biases if there are any."""

    def convert_rows(name: str, rows: list[list[str]]) -> str:
        cells = r" \\ ".join(" & ".join(map(_convert_equation, row)) for row in rows)
        return rf"{_convert_equation(name)} = \begin{{bmatrix}} {cells} \end{{bmatrix}}"

    pairs = (matrix.name, matrix.rows), (matrix.bias_name, [[bias] for bias in matrix.biases])
    return [convert_rows(name, rows) for name, rows in pairs if rows]


def _convert_equation(equation: str) -> str:
    """Translate the plain-text notation into LaTeX math."""
    return TOKEN.sub(_convert_token, equation)


def _convert_token(token: re.Match[str]) -> str:
    if tensor := token["tensor"]:
        transpose = r"\top" if token["transpose"] else ""
        subscript = f"_{{{token['index']}}}" if token["index"] else ""
        return f"{SYMBOLS.get(tensor, tensor)}^{{({token['layer']}){transpose}}}{subscript}"
    if token["exponent"]:
        return rf" \cdot 10^{{{int(token['exponent'])}}}"
    if token["function"]:
        return rf"\operatorname{{{token['function'].replace('_', r'\_')}}}"
    return r",\quad " if token["separator"] else SYMBOLS[token["symbol"]]
