"""`fastmlp trace`: back-propagation on one example or a batch, with every number shown."""

from collections.abc import Callable
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, echo

import fastmlp
from fastmlp.cli.terminal import print_json

if TYPE_CHECKING:
    from fastmlp.explain.trace import Trace
    from fastmlp.network import Network


def trace(
    inputs: Annotated[str, Option("--input", help="One x, such as 1,0, or a batch: '1,0; 0,1'.")],
    expected: Annotated[
        str | None,
        Option(help="Each y. With softmax, also class indices.", show_default="forward pass only"),
    ] = None,
    layers: Annotated[str | None, Option(help="Units in each layer, such as 2,3,2,1.")] = None,
    model: Annotated[Path | None, Option(help="A saved network, in place of --layers.")] = None,
    activation: Annotated[
        str | None,
        Option(help="One for all, or one per layer: relu,sigmoid.", show_default="sigmoid"),
    ] = None,
    loss: Annotated[
        str | None, Option(help="Such as cross_entropy.", show_default="squared_error")
    ] = None,
    weights: Annotated[
        str | None,
        Option(
            help="W(1), W(2)... row by row: a row is one unit's weights.", show_default="random"
        ),
    ] = None,
    biases: Annotated[
        str | None, Option(help="b(1), b(2)... unit by unit.", show_default="0 with --weights")
    ] = None,
    no_bias: Annotated[bool, Option("--no-bias", help="Omit the biases.")] = False,
    freeze_biases: Annotated[
        bool, Option("--freeze-biases", help="Hold the biases fixed.")
    ] = False,
    learning_rate: Annotated[
        float, Option("--learning-rate", "--rate", help="The step size, α.")
    ] = 0.5,
    weight_decay: Annotated[float | None, Option(help="The cost's λ.", show_default="0")] = None,
    steps: Annotated[int, Option(min=1, help="Descent steps to follow.")] = 1,
    seed: Annotated[int, Option(min=0, help="Seeds the random weights.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print the trace as JSON.")] = False,
    latex: Annotated[bool, Option("--latex", help="Print the trace as a LaTeX document.")] = False,
    decimals: Annotated[
        int | None, Option(help="With --latex, the decimal places.", show_default="4")
    ] = None,
    hide: Annotated[
        str | None, Option(help="With --latex, answers to leave blank: delta,new_weights.")
    ] = None,
) -> None:
    """Follow examples forward and back, with the numbers put into the equations."""
    if latex and as_json:
        raise ValueError("--latex and --json cannot be combined.")
    if not latex and (decimals is not None or hide is not None):
        raise ValueError("--decimals and --hide need --latex.")
    if expected is None and steps > 1:
        raise ValueError(f"--steps {steps} needs --expected.")
    if model is not None:
        if layers or activation or loss or no_bias:
            raise ValueError(
                "--model cannot be combined with --layers, --activation, --loss or --no-bias."
            )
        network = _load_network(model)
    elif layers is None:
        raise ValueError("Give a network: --layers 2,3,2,1, or --model FILE.")
    else:
        activations = parse_list("--activation", activation or "sigmoid", str)
        network = fastmlp.Network(
            parse_list("--layers", layers, int),
            activations[0] if len(activations) == 1 else activations,
            bias=not no_bias,
            loss=loss or "squared_error",
            random_state=seed,
        )
        if weights is not None:
            network.model.parameters[:] = 0  # With --weights, biases default to 0.
    for option, text, tensors in [
        ("--weights", weights, network.weights),
        ("--biases", biases, network.biases),
    ]:
        if text is not None:
            _assign_tensors(option, text, tensors)
    network.train_biases = network.train_biases and not freeze_biases
    network.weight_decay = network.weight_decay if weight_decay is None else weight_decay

    x, y = _parse_examples(inputs, expected, network.sizes[0])
    traces = []
    for _ in range(steps):
        traces.append(network.trace(x, y, learning_rate))
        if y is not None:  # Apply the trace's update: `step` would load the compiled engine.
            network.weights = [layer.new_weights for layer in traces[-1].layers]
            network.biases = [layer.new_biases for layer in traces[-1].layers]
    cost = None if y is None else network.cost(x, y)

    if as_json:
        print_json({"steps": [step.to_dict() for step in traces], "final_cost": cost})
    elif latex:
        echo(_format_latex(traces, decimals, parse_list("--hide", hide or "", str)), nl=False)
    elif cost is None:
        echo(traces[0])
    else:
        for step_number, step in enumerate(traces, start=1):
            echo(f"Step {step_number} of {steps}\n\n{step}\n")
        echo(f"After {steps} step{'s' * (steps > 1)}, J = {cost:.9g}")


def _parse_examples(inputs: str, expected: str | None, input_count: int) -> tuple[Any, Any]:
    """Return x and y for one example, or their rows if semicolons divide `inputs` into a batch."""
    rows = [row for text in inputs.split(";") if (row := parse_list("--input", text, float))]
    x = [value for row in rows for value in row]
    y = None if expected is None else parse_list("--expected", expected, float)
    if len(x) == input_count:
        return x, y
    for row in rows or [[]]:
        if len(row) != input_count:
            raise ValueError(f"--input needs {input_count} numbers, but has {len(row)}.")
    if y is None or len(y) == len(rows):
        return rows, y
    if not y or len(y) % len(rows):
        raise ValueError(f"--expected has {len(y)} numbers, but --input has {len(rows)} examples.")
    return rows, list(batched(y, len(y) // len(rows), strict=True))


def _format_latex(traces: list[Trace], decimals: int | None, hide: list[str]) -> str:
    """Return one document, with a section for each of several steps."""
    from fastmlp.explain.trace_latex import DEFAULT_DECIMALS, wrap_document

    decimals = DEFAULT_DECIMALS if decimals is None else decimals
    bodies = [step.to_latex(decimals, hide, standalone=False) for step in traces]
    if len(bodies) > 1:
        bodies = [f"\\section*{{Step {n}}}\n{body}" for n, body in enumerate(bodies, start=1)]
    return wrap_document("".join(bodies))


def _load_network(path: Path) -> Network:
    model: Any = fastmlp.load(path)
    network = getattr(model, "network_", model)
    if not isinstance(network, fastmlp.Network):
        raise ValueError(f"{path.name} holds a {type(model).__name__}, not one network to trace.")
    return network


def parse_list[Item](option: str, text: str, convert: Callable[[str], Item]) -> list[Item]:
    """Parse the comma-separated `text` of `option`. Brackets and semicolons are separators too."""
    try:
        return [convert(item) for item in text.translate(str.maketrans(",;[]", "    ")).split()]
    except ValueError:
        expected_type = "whole numbers" if convert is int else "numbers"
        raise ValueError(
            f"{option} takes {expected_type} with commas between, not {text!r}."
        ) from None


def _assign_tensors(option: str, text: str, tensors: list[Any]) -> None:
    """Assign the numbers in `text` to `tensors`, in row-major order."""
    import numpy as np

    values, sizes = parse_list(option, text, float), [tensor.size for tensor in tensors]
    if len(values) != sum(sizes):
        shapes = ", ".join(str(tensor.shape) for tensor in tensors)
        raise ValueError(f"{option} needs {sum(sizes)} numbers, {shapes}, but has {len(values)}.")
    parts = np.split(np.array(values), np.cumsum(sizes)[:-1])
    tensors[:] = [part.reshape(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]
