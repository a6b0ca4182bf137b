"""`Network.trace`: every intermediate value of a forward pass or of a gradient descent step."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from fastmlp.engines.arrays import dense, head
from fastmlp.engines.arrays.passes import ForwardCache, backward, forward
from fastmlp.explain.trace_data import LayerTrace, TraceData, select_example
from fastmlp.explain.trace_equations import build_equation_sections
from fastmlp.explain.trace_latex import (
    DEFAULT_DECIMALS,
    render_latex,
    render_markdown,
    wrap_document,
)
from fastmlp.explain.trace_rendering import build_display_sections, render_html, render_text
from fastmlp.model.architecture import Model
from fastmlp.model.layers import Dense
from fastmlp.model.primitives import Array
from fastmlp.model.updates import (
    UPDATE_RULES,
    OptimizerConstants,
    StepHyperparameters,
    update_parameters,
)


class Trace(TraceData):
    """The result of `Network.trace`. It prints as equations, and displays in a notebook.

    In a trace of the forward pass, `y`, the losses and the cost are None.

    Attributes
    ----------
    x : ndarray
        The inputs.
    y : ndarray
        The targets.
    layers : tuple of LayerTrace
        `layers[0]` corresponds to `weights[0]`: it holds W(1), z(2), a(2) and δ(2).
    losses : ndarray
        Each example's loss.
    loss, penalty, cost : float
        The mean of `losses`, the term (λ/2) Σ W², and their sum J.
    loss_name, learning_rate, weight_decay, train_biases, frozen_layers
        The settings of the step.

    Examples
    --------
    >>> from fastmlp import Network
    >>> network = Network([1, 1], "identity", initializer="zeros")
    >>> network.trace([3], [2]).cost
    2.0
    """

    def to_latex(
        self, decimals: int = DEFAULT_DECIMALS, hide: Iterable[str] = (), *, standalone: bool = True
    ) -> str:
        """Return the equations as LaTeX, with the values substituted.

        Parameters
        ----------
        decimals
            The decimal places to display. The arithmetic is not rounded.
        hide
            Quantities to replace by blanks wherever they occur: "z", "a", "slope", "cost", "delta",
            "weight_gradient", "bias_gradient", "new_weights" or "new_biases".
        standalone
            False omits the preamble. The fragment needs amsmath and graphicx.

        Returns
        -------
        str
            The source of a document for pdflatex.

        Examples
        --------
        >>> from fastmlp import Network
        >>> trace = Network([1, 1], initializer="zeros").trace([2], [1])
        >>> "= -0.125" in trace.to_latex(), "-0.125" in trace.to_latex(hide=["delta"])
        (True, False)
        """
        body = render_latex(self, decimals, hide)
        return wrap_document(body) if standalone else body

    def to_markdown(self, decimals: int = DEFAULT_DECIMALS, hide: Iterable[str] = ()) -> str:
        """Return the equations as Markdown, with the values substituted.

        Parameters
        ----------
        decimals
            The decimal places to display.
        hide
            Quantities to replace by blanks, as for `to_latex`.

        Returns
        -------
        str
            Headings and `$$` blocks, which Jupyter displays.

        Examples
        --------
        >>> from fastmlp import Network
        >>> Network([1, 1]).trace([2]).to_markdown().splitlines()[:5]
        ['#### Example', '', '$$', 'a^{(1)} = x = (2)', '$$']
        """
        return render_markdown(self, decimals, hide)

    def __str__(self) -> str:
        return render_text(build_equation_sections(self))

    def __repr__(self) -> str:
        return render_text(build_display_sections(self))

    def _repr_html_(self) -> str:
        return render_html(build_display_sections(self))


def build_trace(
    model: Model,
    inputs: Array,
    targets: Array | None,
    learning_rate: float,
    weight_decay: float,
    train_biases: tuple[bool, ...],
    frozen_layers: tuple[int, ...],
) -> Trace:
    """Return the trace of a step, or without `targets` of a forward pass. `model` is unchanged."""
    architecture, views, empty = model.architecture, model.views, model.parameters[:0]
    layers = [layer for layer in architecture.layers if isinstance(layer, Dense)]
    if len(layers) < len(views):
        raise ValueError(
            "trace supports dense layers only, and this network has an embedding. "
            "Use summary, gradients or plot_network instead."
        )
    forward_cache = forward(model, inputs)
    layer_traces = []
    for index, (layer, cache) in enumerate(zip(layers, forward_cache.layers, strict=True)):
        derivative = architecture.get_activation(index).derivative
        layer_traces.append(
            LayerTrace(
                activation=layer.activation_name,
                residual=layer.residual,
                weights=views[index]["weights"].T.copy(),
                biases=views[index].get("bias", empty).copy(),
                z=cache.z,
                a=cache.output,
                slope=None if layer.activation == "softmax" else derivative(cache.z, cache.a),
            )
        )
    squared_weight_sum = sum(float(np.square(layer.weights).sum()) for layer in layer_traces)
    trace = Trace(
        x=inputs.copy(),
        y=None,
        layers=tuple(layer_traces),
        loss_name=architecture.loss,
        losses=None,
        loss=None,
        penalty=weight_decay / 2 * squared_weight_sum,
        cost=None,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        train_biases=train_biases if len(set(train_biases)) > 1 else train_biases[0],
        frozen_layers=frozen_layers,
    )
    if targets is not None:
        trace = _add_backward_pass(trace, model, forward_cache, targets, train_biases)
    return trace if len(inputs) > 1 else select_example(trace, 0)


def _add_backward_pass(
    trace: Trace,
    model: Model,
    forward_cache: ForwardCache,
    targets: Array,
    train_biases: tuple[bool, ...],
) -> Trace:
    """Return the forward pass's `trace` with the cost, the gradients and the new parameters."""
    architecture, views = model.architecture, model.views
    losses, grad_output = head.compute_losses(architecture, forward_cache.z, targets)
    backward_result = backward(model, forward_cache, grad_output)
    gradients = architecture.split(backward_result.gradient / len(targets))
    layer_traces: list[LayerTrace] = []
    for index, layer in reversed(list(enumerate(trace.layers))):
        delta, dense_layer = backward_result.deltas[index], architecture.layers[index]
        weight_gradient = gradients[index]["weights"].T
        bias_gradient = gradients[index].get("bias", layer.biases)
        learning_rate = trace.learning_rate * (index not in trace.frozen_layers)
        layer_traces.insert(
            0,
            replace(
                layer,
                pull=grad_output if layer_traces else None,
                delta=delta,
                weight_gradient=weight_gradient,
                bias_gradient=bias_gradient,
                new_weights=_apply_descent_step(
                    layer.weights, weight_gradient, learning_rate, trace.weight_decay
                ),
                new_biases=_apply_descent_step(
                    layer.biases, bias_gradient, learning_rate * train_biases[index], 0.0
                ),
            ),
        )
        assert isinstance(dense_layer, Dense)
        grad_output = dense.compute_grad_input(dense_layer, views[index], grad_output, delta)
    if targets.ndim == 1:
        targets = 1.0 * (targets[:, None] == np.arange(architecture.output.units))
    loss = float(losses.mean())
    return replace(
        trace,
        y=targets.copy(),
        layers=tuple(layer_traces),
        losses=losses,
        loss=loss,
        cost=loss + trace.penalty,
    )


def _apply_descent_step(
    values: Array, gradient: Array, learning_rate: float, l2_penalty: float
) -> Array:
    hyperparameters = StepHyperparameters(learning_rate, l2_penalty, weight_decay=0.0)
    return update_parameters(
        UPDATE_RULES["descent"], values, gradient, (), hyperparameters, OptimizerConstants()
    )[0]
