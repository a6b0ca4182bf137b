import json
import shlex
from types import SimpleNamespace

import pytest
from numpy.testing import assert_allclose
from typer import Typer
from typer.testing import CliRunner

import fastmlp
from fastmlp import Network
from fastmlp.cli.trace import trace

MAZUR = (
    "--layers 2,2,2 --input 0.05,0.10 --expected 0.01,0.99 --freeze-biases "
    "--weights '0.15,0.20,0.25,0.30; 0.40,0.45,0.50,0.55' --biases '[0.35, 0.35], [0.60, 0.60]'"
)
EXAMPLE = "--input 1,0 --expected 1"


def run_trace(arguments):
    app = Typer()
    app.command()(trace)
    return CliRunner().invoke(app, shlex.split(arguments), catch_exceptions=False).stdout


def test_mazurs_example_as_text():
    text = run_trace(MAZUR)
    assert "a(2)[1] = sigmoid(0.3775) = 0.593269992" in text
    assert text.endswith("After 1 step, J = 0.291027774\n")


def test_several_steps_match_the_library():
    options = (
        "--activation tanh,sigmoid --loss cross_entropy --rate 0.2 --weight-decay 0.1 --seed 3"
    )
    result = json.loads(run_trace(f"--layers 2,3,1 {EXAMPLE} {options} --steps 3 --json"))
    network = Network([2, 3, 1], ["tanh", "sigmoid"], True, "cross_entropy", 0.1, random_state=3)
    history = network.train([1, 0], 1, epochs=3, learning_rate=0.2)
    assert_allclose([step["cost"] for step in result["steps"]], history.loss)
    assert_allclose(result["final_cost"], network.cost([1, 0], 1))


@pytest.mark.parametrize(("option", "biases"), [("", [0]), ("--no-bias", [])])
def test_biases_default_to_zero_with_explicit_weights(option, biases):
    result = json.loads(run_trace(f"--layers 2,1 {EXAMPLE} --weights -2,3 {option} --json"))
    (layer,) = result["steps"][0]["layers"]
    assert (layer["z"], layer["biases"]) == ([-2], biases)


@pytest.mark.parametrize(
    "wrap", [lambda network: network, lambda network: SimpleNamespace(network_=network)]
)
def test_saved_model_is_traced(monkeypatch, wrap):
    network = Network([2, 4, 1], "tanh", weight_decay=0.1, random_state=5)
    cost = network.cost([1, 0], 1)
    monkeypatch.setitem(vars(fastmlp), "load", lambda path: wrap(network))
    result = json.loads(run_trace(f"--model saved.fastmlp {EXAMPLE} --json"))
    assert_allclose(result["steps"][0]["cost"], cost)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give a network"),
        ("--layers 2,x", "--layers takes whole numbers"),
        ("--layers 3,1", "--input needs 3 numbers, but has 2"),
        ("--layers 2,2", r"\(2,\).*\(1,\)"),
        ("--layers 2,3,1 --weights 1,2", r"9 numbers, \(3, 2\), \(1, 3\), but has 2"),
        ("--layers 2,1 --weights 1,nan", "NaN"),
        ("--layers 2,1 --model saved.fastmlp", "--model cannot be combined"),
        ("--layers 2,1 --latex --json", "cannot be combined"),
        ("--layers 2,1 --hide delta", "need --latex"),
        ("--layers 2,1 --latex --hide answers", "Cannot hide 'answers'"),
        ("--layers 2,1 --input '1,0; 1'", "--input needs 2 numbers, but has 1"),
        ("--layers 2,1 --input '1,0; 0,1'", "--expected has 1 numbers, but --input has 2"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        run_trace(f"{EXAMPLE} {arguments}")


def test_latex_is_one_document_with_a_section_per_step():
    text = run_trace(f"{MAZUR} --latex --decimals 9 --hide delta,z --steps 2")
    assert (text.count(r"\begin{document}"), text.count(r"\section*")) == (1, 2)
    assert ("0.291027774" in text, "0.138498562" in text, "0.3775" in text) == (True, False, False)


@pytest.mark.parametrize(
    ("outputs", "expected", "y"), [(1, "1;0", [1, 0]), (2, "1,0;0,1", [[1, 0], [0, 1]])]
)
def test_semicolons_separate_the_examples_of_a_batch(outputs, expected, y):
    arguments = f"--layers 2,{outputs} --input '1,0; 0,1' --expected '{expected}' --json"
    cost = json.loads(run_trace(arguments))["steps"][0]["cost"]
    assert_allclose(cost, Network([2, outputs]).cost([[1, 0], [0, 1]], y))


def test_without_expected_only_the_forward_pass_is_traced():
    assert run_trace("--layers 2,1 --input 1,0 --weights 0,3").endswith("h = (0.5)\n")
    with pytest.raises(ValueError, match="--steps 2 needs --expected"):
        run_trace("--layers 2,1 --input 1,0 --steps 2")
