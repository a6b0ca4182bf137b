import re
import shutil
import subprocess

import numpy as np
import pytest

from fastmlp import Activation, Network
from fastmlp.explain.trace_equations import QUANTITIES
from fastmlp.explain.trace_latex import wrap_document

# Matt Mazur's worked example (2015): a(2), h, J, and W(1) and W(2) after one step.
PUBLISHED_VALUES = """
    0.593269992 0.596884378 0.751365070 0.772928465 0.298371109
    0.149780716 0.199561432 0.249751144 0.299502287 0.358916480 0.408666186 0.511301270 0.561370121
""".split()  # noqa: SIM905
needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex, pdftotext"
)


@pytest.fixture
def trace():
    network = Network([2, 2, 2], train_biases=False)
    network.weights = [[[0.15, 0.20], [0.25, 0.30]], [[0.40, 0.45], [0.50, 0.55]]]
    network.biases = [[0.35, 0.35], [0.60, 0.60]]
    return network.trace([0.05, 0.10], [0.01, 0.99], 0.5)


def compile_to_text(source, directory):
    """Return the text of the PDF. An error or a line beyond the margin fails the test."""
    assert source.isascii()
    (directory / "trace.tex").write_text(source, "utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "trace.tex"]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout
    assert "Overfull" not in result.stdout
    return subprocess.check_output(["pdftotext", directory / "trace.pdf", "-"], encoding="utf-8")


@pytest.mark.parametrize("method", ["to_latex", "to_markdown"])
def test_the_worked_example_has_the_published_values(trace, method):
    text = getattr(trace, method)(decimals=9)
    assert set(PUBLISHED_VALUES) <= set(re.findall(r"[.\d]+", text))
    assert r"a^{(2)}_{1} = \operatorname{sigmoid}(0.3775) = 0.593269992" in text


@needs_latex
def test_the_worked_example_compiles_with_the_published_values(trace, tmp_path):
    text = compile_to_text(trace.to_latex(decimals=9), tmp_path)
    assert set(PUBLISHED_VALUES) <= set(re.findall(r"[.\d]+", text))


@needs_latex
def test_every_kind_of_trace_compiles(tmp_path):
    X = np.random.default_rng(0).normal(size=(9, 3))
    names = ["σ", "50% $_\\", "z", "my_sine"]
    traces = [
        Network([3, 1], weight_decay=1e-5, loss="huber").trace(X, np.ones(9)),
        Network([3, 2, 1], loss="cross_entropy", frozen_layers=[0], bias=False).trace(X[0], 1),
        Network([3, 1, 1, 1, 1], [Activation(name, np.sin, np.cos) for name in names]).trace(X[0]),
        Network([3, 1], "identity").trace([1e12, 0, 1], 1),
        Network(
            [3, 10, 10, 3], ["leaky_relu", "relu", "softmax"], loss="cross_entropy", residual=True
        ).trace(X[0], 2),
    ]
    bodies = [trace.to_latex(9, standalone=False) for trace in traces]
    bodies.append(traces[-1].to_latex(0, QUANTITIES, standalone=False))
    assert "1 more examples" in compile_to_text(wrap_document("".join(bodies)), tmp_path)


def test_ties_round_up_and_only_exact_values_lose_trailing_zeros(trace):
    text = trace.to_markdown(decimals=3)
    assert r"z^{(2)}_{2} = 0.25 \times 0.05 + 0.3 \times 0.1 + 0.35 = 0.393" in text
    assert "0.150 & 0.200" in text  # The new weights, which are not exactly 0.15 and 0.2.


@pytest.mark.parametrize("quantity", QUANTITIES)
@pytest.mark.parametrize("row_count", [1, 2])
def test_a_hidden_quantity_appears_nowhere_and_the_others_remain(quantity, row_count):
    X = np.random.default_rng(0).normal(size=(row_count, 2))
    network = Network([2, 2, 2, 2, 1], weight_decay=0.1, residual=True)
    trace = network.trace(X, np.ones(row_count))

    def find_values(name, text):
        arrays = [trace.cost] if name == "cost" else [getattr(x, name) for x in trace.layers]
        return [f"{abs(value):.12f}" in text for array in arrays for value in np.ravel(array)]

    text = trace.to_latex(12, hide=quantity)
    duplicates = {"delta", "bias_gradient"} if row_count == 1 else set()  # ∇b equals δ.
    if quantity != "bias_gradient" or not duplicates:
        assert not any(find_values(quantity, text))
    assert r"\underline" in text
    for name in set(QUANTITIES) - {quantity} - duplicates:
        assert all(find_values(name, text)), name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decimals": -1}, "decimals must be an integer"),
        ({"decimals": 2.5}, "decimals must be an integer"),
        ({"hide": ["deltas"]}, "Cannot hide 'deltas'. Choose from z, a"),
        ({"hide": True}, "Cannot hide True"),
    ],
)
def test_invalid_options_raise_value_error(trace, options, message):
    with pytest.raises(ValueError, match=message):
        trace.to_latex(**options)
