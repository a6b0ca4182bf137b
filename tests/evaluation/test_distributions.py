import numpy as np
import polars as pl
import pytest

from fastmlp.evaluation.distributions import (
    compare_histograms,
    measure_distributions,
    measure_drift,
)
from fastmlp.tables.schema import Schema


def make_frame(rng, row_count):
    return pl.DataFrame(
        {
            "amount": rng.uniform(size=row_count),
            "flag": rng.integers(2, size=row_count),
            "town": rng.choice(["Bath", "Hull", "York"], row_count, p=[0.7, 0.2, 0.1]),
        }
    )


def compare_frames(training, new):
    schema = Schema.infer(training)
    drifts = measure_drift(schema, new, measure_distributions(schema, training))
    return {drift.name: drift for drift in drifts}


def test_psi_matches_its_definition():
    psi, is_shifted = compare_histograms(np.array([500, 0, 500]), np.array([160, 0, 40]))
    assert psi == pytest.approx(0.3 * np.log(0.8 / 0.5) - 0.3 * np.log(0.2 / 0.5))
    assert is_shifted


@pytest.mark.parametrize("row_count", [1, 5, 30, 3000])
def test_samples_of_one_distribution_are_not_shifted(row_count):
    rng = np.random.default_rng(0)
    training = make_frame(rng, 1000)
    for _ in range(10):
        drifts = compare_frames(training, make_frame(rng, row_count))
        assert not any(drift.is_shifted for drift in drifts.values())


def test_shift_within_the_training_range_is_found():
    rng = np.random.default_rng(0)
    new = make_frame(rng, 400).with_columns(pl.col("amount") / 2 + 0.25, town=pl.lit("York"))
    drifts = compare_frames(make_frame(rng, 1000), new)
    assert {name for name, drift in drifts.items() if drift.is_shifted} == {"amount", "town"}
    assert not any(drift.novel for drift in drifts.values())


def test_missing_and_novel_values_are_counted_separately():
    new = pl.DataFrame(
        {"amount": [0.5, 7, None, None], "flag": 1, "town": ["Bath", "Oslo", "Rome", None]}
    )
    drifts = compare_frames(make_frame(np.random.default_rng(0), 1000), new)
    assert (drifts["amount"].novel, drifts["amount"].missing) == (0.25, 0.5)
    assert (drifts["town"].novel, drifts["town"].missing) == (0.5, 0.25)
