"""The estimator checks of scikit-learn."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from fastmlp import TabularClassifier, TabularRegressor

EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into different folds"
}


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [
        TabularClassifier(),
        TabularRegressor(),
        TabularClassifier(preset="plain", epochs=40),
        TabularRegressor(preset="plain", epochs=40),
    ],
    expected_failed_checks=lambda estimator: EXPECTED_FAILURES,
)
def test_estimator_checks(estimator, check):
    check(estimator)
