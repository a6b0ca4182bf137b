"""The thread tuner, on simulated timings."""

import pytest

from fastmlp.engines.compiled.runtime.thread_tuner import ThreadTuner


def simulate_training(tuner, seconds_per_row, row_count, run_size):
    """Return the seconds that `row_count` rows take, in runs of at most `run_size` rows."""
    total_seconds = 0
    while row_count:
        count = min(row_count, run_size, tuner.remaining_rows)
        seconds = count * seconds_per_row[tuner.thread_count]
        tuner.record_slice(count, seconds)
        row_count, total_seconds = row_count - count, total_seconds + seconds
    return total_seconds


@pytest.mark.parametrize("run_size", [3, 10**6])
@pytest.mark.parametrize("initial_count", [1, 4])
def test_it_follows_the_faster_thread_count(run_size, initial_count):
    tuner = ThreadTuner(max_thread_count=4, trial_size=10, initial_thread_count=initial_count)
    for seconds_per_row in ({1: 2, 4: 1}, {1: 1, 4: 2}, {1: 2, 4: 1}):
        assert simulate_training(tuner, seconds_per_row, 20_000, run_size) < 1.08 * 20_000


def test_a_slow_first_slice_is_ignored():
    tuner = ThreadTuner(max_thread_count=2, trial_size=10, initial_thread_count=2)
    tuner.record_slice(tuner.remaining_rows, seconds=1000)
    simulate_training(tuner, {1: 2, 2: 1}, row_count=20, run_size=20)
    assert tuner.thread_count == 2


def test_a_short_fit_runs_no_trial():
    tuner = ThreadTuner(max_thread_count=2, trial_size=10, initial_thread_count=1)
    assert simulate_training(tuner, {1: 1, 2: 5}, row_count=100, run_size=7) == 100
