"""The equations of a trace with its values substituted, in the plain-text notation of the docs.

Throughout, `n` is the one-based layer number: `trace.layers[n - 1]` holds W(n) and z(n + 1).
"""

from collections.abc import Iterable, Iterator, Sequence
from decimal import ROUND_HALF_UP, Decimal
from itertools import islice
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fastmlp.explain.trace_data import TraceData, select_example
from fastmlp.model.primitives import Array

MAX_DISPLAYED_ITEMS = 8  # Examples, units per layer, and terms per sum.
MAX_DECIMALS = 12
MAX_FIXED_POINT_VALUE = 1e9
BLANK = "____"
QUANTITIES = (
    "z",
    "a",
    "slope",
    "cost",
    "delta",
    "weight_gradient",
    "bias_gradient",
    "new_weights",
    "new_biases",
)


class Remark(NamedTuple):
    text: str


class Matrix(NamedTuple):
    """The formatted values of W(n) and b(n), or of their gradients."""

    n: int
    name: str
    rows: list[list[str]]
    bias_name: str
    biases: list[str]  # One for each row, or none.


type Part = str | Remark | Matrix
"""A `str` is one equation."""


class Section(NamedTuple):
    title: str
    formula: str  # The general equation, or "".
    parts: Sequence[Part]


class NumberFormat(NamedTuple):
    """Formats the values of a trace. Each `quantity` is one of `QUANTITIES`, or "" if given."""

    decimals: int | None = None  # None: 9 significant digits.
    hidden: frozenset[str] = frozenset()

    def format_number(self, value: float, quantity: str = "") -> str:
        if quantity in self.hidden:
            return BLANK
        if self.decimals is None or not abs(value) < MAX_FIXED_POINT_VALUE:
            return f"{value:z.9g}"
        exact = Decimal(f"{value:.15g}")  # So that 0.3925 is a tie, which binary rounding hides.
        rounded = exact.quantize(Decimal(1).scaleb(-self.decimals), ROUND_HALF_UP)
        return f"{exact.normalize() if exact == rounded else rounded:zf}"

    def format_factor(self, value: float, quantity: str = "") -> str:
        """Format `value`, in parentheses if it is negative."""
        text = self.format_number(value, quantity)
        return f"({text})" if text.startswith("-") else text

    def format_items(self, values: Array, quantity: str = "") -> list[str]:
        return _truncate_items(self.format_number(value, quantity) for value in values)

    def format_vector(self, values: Array, quantity: str = "") -> str:
        return f"({', '.join(self.format_items(values, quantity))})"

    def format_dot_product(self, left: Array, right: Array, *quantities: str) -> str:
        return _format_sum(
            "×".join(map(self.format_factor, pair, quantities, strict=True))
            for pair in zip(left, right, strict=True)
        )

    def format_rows(self, matrix: Array, quantity: str = "") -> list[list[str]]:
        rows = [self.format_items(row, quantity) for row in matrix[:MAX_DISPLAYED_ITEMS]]
        return rows + [["…"] * len(rows[0])] * (len(matrix) > MAX_DISPLAYED_ITEMS)


def build_number_format(trace: TraceData, decimals: int, hide: Iterable[str]) -> NumberFormat:
    """Validate the options of `Trace.to_latex`, and return their format."""
    if not isinstance(decimals, Integral) or not 0 <= decimals <= MAX_DECIMALS:
        raise ValueError(f"decimals must be an integer from 0 to {MAX_DECIMALS}, not {decimals!r}.")
    names = list(hide) if isinstance(hide, Iterable) and not isinstance(hide, str) else [hide]
    if unknown_names := [name for name in names if name not in QUANTITIES]:
        raise ValueError(f"Cannot hide {unknown_names[0]!r}. Choose from {', '.join(QUANTITIES)}.")
    if "delta" in names and not trace.is_batch:
        names.append("bias_gradient")  # It equals δ.
    return NumberFormat(int(decimals), frozenset(map(str, names)))


def build_equation_sections(
    trace: TraceData,
    style: NumberFormat = NumberFormat(),  # noqa: B008
) -> Iterator[Section]:
    """Yield a section for each stage of the step, in order."""
    if not trace.is_batch:
        yield from _build_example_sections(trace, style, None)
    else:
        numbers = range(1, len(trace.layers) + 1)
        yield Section("Parameters", "", [_build_parameter_matrix(trace, style, n) for n in numbers])
        for index in range(min(len(trace.x), MAX_DISPLAYED_ITEMS)):
            yield from _build_example_sections(select_example(trace, index), style, index)
        if remarks := _describe_omissions(trace.x, "examples"):
            yield Section("Other examples", "", remarks)
        if trace.y is not None:
            yield build_cost_section(trace, style)
    if trace.y is not None:
        yield from (_build_update_section(trace, style, n + 1) for n in range(len(trace.layers)))


def build_cost_section(trace: TraceData, style: NumberFormat) -> Section:
    """Return the section of J, for one example or for a batch."""
    parts = []
    if trace.is_batch:
        losses = _format_sum(style.format_factor(loss, "cost") for loss in trace.losses)
        formula, terms = "(1/m) Σ J(x, y)", f"({losses}) / {len(trace.x)}"
    else:
        formula, terms = _format_loss(trace, style)
        parts.append(f"h = {style.format_vector(trace.output, 'a')}")
    if trace.weight_decay:
        penalty = style.format_number(trace.penalty, "cost")
        square_sum = style.format_number(2 * trace.penalty / trace.weight_decay, "cost")
        parts.append(f"(λ/2) Σ W² = ({trace.weight_decay:.9g}/2)×{square_sum} = {penalty}")
        formula, terms = f"{formula} + (λ/2) Σ W²", f"{terms} + {penalty}"
    parts.append(f"J = {terms} = {style.format_number(trace.cost, 'cost')}")
    return Section("Cost", f"J = {formula}", parts)


def _build_example_sections(
    trace: TraceData, style: NumberFormat, batch_index: int | None
) -> Iterator[Section]:
    """Yield one example's forward and backward pass. `batch_index` is None if it is alone."""
    layer_count = len(trace.layers) + 1
    given = [f"a(1) = x = {style.format_vector(trace.x)}"]
    given += [] if trace.y is None else [f"y = {style.format_vector(trace.y)}"]
    title = "Example" if batch_index is None else f"Example {batch_index + 1}"
    yield Section(title, "", given)
    for n in range(2, layer_count + 1):
        title, formula, parts = _build_forward_section(trace, style, n)
        matrices = [_build_parameter_matrix(trace, style, n - 1)] if batch_index is None else []
        yield Section(title, formula, [*matrices, *parts])
    output = f"h = {style.format_vector(trace.output, 'a')}"
    if trace.y is None:
        yield Section("Output", f"h = a({layer_count})", [output])
        return
    if batch_index is None:
        yield build_cost_section(trace, style)
    else:
        formula, terms = _format_loss(trace, style)
        loss = style.format_number(trace.losses[batch_index], "cost")
        yield Section("Loss", f"J(x, y) = {formula}", [output, f"J(x, y) = {terms} = {loss}"])
    yield _build_output_delta_section(trace, style, layer_count)
    yield from (_build_hidden_delta_section(trace, style, n) for n in range(layer_count - 1, 1, -1))


def _build_parameter_matrix(trace: TraceData, style: NumberFormat, n: int) -> Matrix:
    layer = trace.layers[n - 1]
    rows, biases = style.format_rows(layer.weights), style.format_items(layer.biases)
    return Matrix(n, f"W({n})", rows, f"b({n})", biases)


def _build_forward_section(trace: TraceData, style: NumberFormat, n: int) -> Section:
    layer, inputs = trace.layers[n - 2], trace.activations[n - 2]
    input_quantity, lines = "a" if n > 2 else "", []
    for i in range(min(len(layer.z), MAX_DISPLAYED_ITEMS)):
        z, a = style.format_number(layer.z[i], "z"), style.format_number(layer.a[i], "a")
        terms = [
            style.format_dot_product(layer.weights[i], inputs, "", input_quantity),
            *map(style.format_factor, layer.biases[i : i + 1]),
        ]
        value = f"{layer.activation}({z})"
        if layer.residual:
            shortcut = style.format_number(inputs[i], input_quantity) if i < len(inputs) else "0"
            value = f"{shortcut} + {layer.residual:.9g}×{value}"
        elif layer.slope is None:
            value = f"exp({z}) / Σ exp(z({n}))"
        lines += [
            f"z({n})[{i + 1}] = {' + '.join(terms)} = {z}",
            f"a({n})[{i + 1}] = {value} = {a}",
        ]
    bias = f" + b({n - 1})" if layer.biases.size else ""
    shortcut = f"a({n - 1}) + s " if layer.residual else ""
    formula = f"z({n}) = W({n - 1}) a({n - 1}){bias}, a({n}) = {shortcut}{layer.activation}(z({n}))"
    return Section(f"Forward to layer {n}", formula, [*lines, *_describe_omissions(layer.z)])


def _format_loss(trace: TraceData, style: NumberFormat) -> tuple[str, str]:
    """Return one example's loss as a formula, and with the values substituted."""
    pairs = [
        (style.format_number(h, "a"), style.format_factor(y))
        for h, y in zip(trace.output, trace.y, strict=True)
    ]
    if trace.loss_name == "squared_error":
        return "½ ‖h - y‖²", f"½ [{_format_sum(f'({h} - {y})²' for h, y in pairs)}]"
    if trace.loss_name != "cross_entropy":
        return f"{trace.loss_name}(h, y)", f"{trace.loss_name}(h, {style.format_vector(trace.y)})"
    if trace.layers[-1].slope is None:
        return "-Σ y log h", f"-[{_format_sum(f'{y}×log({h})' for h, y in pairs)}]"
    terms = _format_sum(f"{y}×log({h}) + (1 - {y})×log(1 - {h})" for h, y in pairs)
    return "-Σ [y log h + (1 - y) log(1 - h)]", f"-[{terms}]"


def _build_output_delta_section(trace: TraceData, style: NumberFormat, n: int) -> Section:
    layer = trace.layers[-1]
    if trace.loss_name in ("cross_entropy", "poisson"):
        formula = "h - y"
        expressions = [
            f"{style.format_number(h, 'a')} - {style.format_factor(y)}"
            for h, y in zip(layer.a, trace.y, strict=True)
        ]
    elif trace.loss_name == "squared_error" and layer.slope is not None:
        formula = f"-(y - a({n})) ⊙ f'(z({n}))"
        expressions = [
            f"-({style.format_number(y)} - {style.format_factor(a, 'a')})"
            f"×{style.format_factor(derivative, 'slope')}"
            for y, a, derivative in zip(trace.y, layer.a, layer.slope, strict=True)
        ]
    else:
        formula = f"∂J/∂z({n})"
        expressions = [f"{formula}[{i + 1}]" for i in range(len(layer.z))]
    return _build_delta_section(style, n, formula, expressions, layer.delta)


def _build_hidden_delta_section(trace: TraceData, style: NumberFormat, n: int) -> Section:
    layer, next_layer = trace.layers[n - 2], trace.layers[n - 1]
    assert layer.slope is not None
    expressions = []
    for i, derivative in enumerate(layer.slope[:MAX_DISPLAYED_ITEMS]):
        terms = [style.format_dot_product(next_layer.weights[:, i], next_layer.delta, "", "delta")]
        if next_layer.residual and next_layer.pull is not None:
            terms += [style.format_factor(value, "delta") for value in next_layer.pull[i : i + 1]]
        scale = f"×{layer.residual:.9g}" if layer.residual else ""
        expressions.append(
            f"({' + '.join(terms)}){scale}×{style.format_factor(derivative, 'slope')}"
        )
    shortcut = f" + ∂J/∂a({n + 1})" if next_layer.residual else ""
    formula = f"(W({n})ᵀ δ({n + 1}){shortcut}) ⊙ {'s ' if layer.residual else ''}f'(z({n}))"
    return _build_delta_section(style, n, formula, expressions, layer.delta)


def _build_delta_section(
    style: NumberFormat, n: int, formula: str, expressions: Sequence[str], delta: Array
) -> Section:
    lines = [
        f"δ({n})[{i + 1}] = {expression} = {style.format_number(delta[i], 'delta')}"
        for i, expression in enumerate(expressions[:MAX_DISPLAYED_ITEMS])
    ]
    parts: list[Part] = [*lines, *_describe_omissions(delta)]
    return Section(f"Back to layer {n}", f"δ({n}) = {formula}", parts)


def _build_update_section(trace: TraceData, style: NumberFormat, n: int) -> Section:
    """Return the gradient and the new values of W(n) and b(n), with one weight worked out."""
    layer, mean = trace.layers[n - 1], "(1/m) Σ " * trace.is_batch
    if n - 1 in trace.frozen_layers:
        return Section(f"W({n}) frozen", "", [Remark("This layer is not updated.")])
    i, j = np.argwhere(layer.weight_gradient)[0] if layer.weight_gradient.any() else (0, 0)
    entry, gradient_name = f"W({n})[{i + 1},{j + 1}]", f"∇W({n})"
    gradient = style.format_number(layer.weight_gradient[i, j], "weight_gradient")
    parts: list[Part] = []
    if trace.is_batch and layer.weight_gradient.any():  # Otherwise (i, j) may be a masked weight.
        inputs, quantity = trace.activations[n - 1][:, j], "a" if n > 1 else ""
        terms = style.format_dot_product(layer.delta[:, i], inputs, "delta", quantity)
        parts.append(f"∇{entry} = ({terms}) / {len(trace.x)} = {gradient}")
    parts.append(
        Matrix(
            n,
            f"{gradient_name} = {mean}δ({n + 1}) a({n})ᵀ",
            style.format_rows(layer.weight_gradient, "weight_gradient"),
            f"∇b({n}) = {mean}δ({n + 1})",
            style.format_items(layer.bias_gradient, "bias_gradient"),
        )
    )
    change = style.format_factor(layer.weight_gradient[i, j], "weight_gradient")
    if trace.weight_decay:
        total_name = f"{gradient_name} + λ W({n})"
        total = layer.weight_gradient + trace.weight_decay * layer.weights
        parts.append(Matrix(n, total_name, style.format_rows(total, "weight_gradient"), "", []))
        gradient_name = f"({total_name})"
        change = (
            f"({gradient} + {trace.weight_decay:.9g}×{style.format_factor(layer.weights[i, j])})"
        )
    title, formula = f"Update W({n})", f"W({n}) ← W({n}) - α {gradient_name}"
    trains_biases = np.broadcast_to(trace.train_biases, len(trace.layers))[n - 1]
    if layer.biases.size:
        title += f" and b({n})" if trains_biases else f", with b({n}) fixed"
        formula += f", b({n}) ← b({n}) - α ∇b({n})" if trains_biases else ""
    parts += [
        f"{entry} ← {style.format_number(layer.weights[i, j])} - "
        f"{trace.learning_rate:.9g}×{change} "
        f"= {style.format_number(layer.new_weights[i, j], 'new_weights')}",
        Matrix(
            n,
            f"new W({n})",
            style.format_rows(layer.new_weights, "new_weights"),
            f"new b({n})",
            style.format_items(layer.new_biases, "new_biases"),
        ),
    ]
    return Section(title, formula, parts)


def _truncate_items(items: Iterable[str]) -> list[str]:
    first_items = list(islice(items, MAX_DISPLAYED_ITEMS + 1))
    return first_items[:MAX_DISPLAYED_ITEMS] + ["…"] * (len(first_items) > MAX_DISPLAYED_ITEMS)


def _format_sum(terms: Iterable[str]) -> str:
    return " + ".join(_truncate_items(terms))


def _describe_omissions(values: Array, noun: str = "units") -> list[Remark]:
    omitted_count = len(values) - MAX_DISPLAYED_ITEMS
    return [Remark(f"… and {omitted_count} more {noun}")] if omitted_count > 0 else []
