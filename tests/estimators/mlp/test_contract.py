"""The estimator checks and MLP tests of scikit-learn, run on fastmlp's classes."""

import inspect
import subprocess
import sys

import pytest
from sklearn import neural_network
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmlp import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

NOT_APPLICABLE = {
    "test_gradient": "calls the private _loss_grad_lbfgs",
    "test_learning_rate_warmstart": "reads the private _optimizer",
    "test_adaptive_learning_rate": "reads the private _optimizer",
    "test_n_iter_no_change": "reads the private _no_improvement_count",
    "test_n_iter_no_change_inf": "reads the private _no_improvement_count",
    "test_early_stopping_stratified": "asserts that a class of one row is an error",
    "test_mlp_diverging_loss": "asserts that divergence raises no error",
}

PATCHED_PYTEST_SCRIPT = """
import sys, numpy, pytest, fastmlp, sklearn.neural_network as sklearn_module
numpy.random.seed(0)  # Some of the tests pass no random_state.
sklearn_module.MLPClassifier = fastmlp.MLPClassifier
sklearn_module.MLPRegressor = fastmlp.MLPRegressor
sys.exit(pytest.main(sys.argv[1:]))
"""


@parametrize_with_checks([MLPClassifier(), MLPRegressor()])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_only_the_listed_sklearn_tests_fail(tmp_path):
    arguments = ["--pyargs", "sklearn.neural_network.tests.test_mlp", "-p", "no:cacheprovider"]
    command = [sys.executable, "-c", PATCHED_PYTEST_SCRIPT, *arguments, "-q", "-rfE", "--tb=line"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    failures = [line for line in report.splitlines() if line.startswith(("FAILED", "ERROR"))]
    assert {line.partition("::")[2].split(" ")[0] for line in failures} == set(NOT_APPLICABLE), (
        report
    )


@pytest.mark.parametrize("method", ["__init__", "fit", "partial_fit", "predict", "score"])
@pytest.mark.parametrize("estimator_class", [MLPClassifier, MLPRegressor])
def test_signatures_extend_sklearn_signatures(estimator_class, method):
    def describe_signature(estimator):
        parameters = inspect.signature(getattr(estimator, method)).parameters.values()
        return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]

    expected, actual = (
        describe_signature(getattr(neural_network, estimator_class.__name__)),
        describe_signature(estimator_class),
    )
    assert actual[: len(expected)] == expected
    assert all(kind is inspect.Parameter.KEYWORD_ONLY for _, kind, _ in actual[len(expected) :])


@pytest.mark.parametrize("estimator", [MLPClassifier(), MLPRegressor()])
def test_every_parameter_has_constraints_that_its_default_meets(estimator):
    assert estimator._parameter_constraints.keys() == estimator.get_params().keys()
    estimator._validate_params()
