"""solver="lm" on smooth functions, beside L-BFGS, plain NumPy and a Gaussian process.

python -m benchmarks.smooth [precision] [noise] [jacobian] [--seed N]
"""

import argparse
import time
import timeit
import warnings
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.stats import gmean, norm
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel
from threadpoolctl import threadpool_limits

from fastmlp import MLPRegressor

HIDDEN_SIZES = (16, 16)
TRAINING_ROW_COUNT, TEST_ROW_COUNT = 1000, 5000
BASELINE_ITERATION_COUNT = 300
LBFGS_CANDIDATES = [(HIDDEN_SIZES, 0.0), (HIDDEN_SIZES, 1e-4), ((64,), 0.0)]  # Sizes and alpha.
NOISY_ROW_COUNT, NOISE_STD = 500, 0.1
FIXED_ALPHAS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def franke(x, y):
    x, y = 9 * x, 9 * y
    return (
        0.75 * np.exp(-((x - 2) ** 2 + (y - 2) ** 2) / 4)
        + 0.75 * np.exp(-((x + 1) ** 2) / 49 - (y + 1) / 10)
        + 0.5 * np.exp(-((x - 7) ** 2 + (y - 3) ** 2) / 4)
        - 0.2 * np.exp(-((x - 4) ** 2) - (y - 7) ** 2)
    )


def three_outputs(a, b, c):
    return np.c_[np.sin(a + b) * np.exp(c / 2), a * b / (2 + c * c), np.log(4 + a + b * c / 2)]


def friedman(a, b, c, d, e):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def piston(mass, area, volume, spring, pressure, ambient, gas):
    force = pressure * area + 19.62 * mass - spring * volume / area
    work = pressure * volume * ambient / gas
    stroke = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * work) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * work / stroke**2))


def borehole(rw, r, tu, hu, tl, hl, length, kw):
    ratio = np.log(r / rw)
    return 2 * np.pi * tu * (hu - hl) / (ratio * (1 + tu / tl) + 2 * length * tu / (rw**2 * kw))


BOUNDS = {
    franke: ([0] * 2, [1] * 2),
    three_outputs: ([-1.7] * 3, [1.7] * 3),
    friedman: ([0] * 5, [1] * 5),
    piston: ([30, 0.005, 0.002, 1e3, 9e4, 290, 340], [60, 0.02, 0.01, 5e3, 11e4, 296, 360]),
    borehole: (
        [0.05, 100, 63070, 990, 63.1, 700, 1120, 9855],
        [0.15, 50000, 115600, 1110, 116, 820, 1680, 12045],
    ),
}


def sample_function(function, row_count, rng):
    """Return training and test rows, standardised so that every contender gets scaled data."""
    low, high = BOUNDS[function]
    X = rng.uniform(low, high, (row_count + TEST_ROW_COUNT, len(low)))
    X, y = ((values - values.mean(0)) / values.std(0) for values in (X, function(*X.T)))
    return X[:row_count], y[:row_count], X[row_count:], y[row_count:]


def fit_numpy_baseline(X, y, seed):
    """Return the predict function of textbook Levenberg-Marquardt on the whole Jacobian."""
    Y, rng, damping = y.reshape(len(y), -1), np.random.default_rng(seed), 1.0
    sizes = [X.shape[1], *HIDDEN_SIZES, Y.shape[1]]
    ends = np.cumsum([(a + 1) * b for a, b in pairwise(sizes)])
    point = np.concatenate([rng.normal(0, a**-0.5, (a + 1) * b) for a, b in pairwise(sizes)])

    def run_forward(point, x):
        layers = []
        for segment, unit_count in zip(np.split(point, ends[:-1]), sizes[1:], strict=True):
            layers.append((np.c_[x, np.ones(len(x))], segment.reshape(-1, unit_count)))
            z = layers[-1][0] @ layers[-1][1]
            x = np.tanh(z)
        return layers, z

    for _ in range(BASELINE_ITERATION_COUNT):
        layers, outputs = run_forward(point, X)
        delta, blocks = np.broadcast_to(np.eye(sizes[-1]), (*Y.shape, sizes[-1])), []
        for x, weights in reversed(layers):
            blocks.insert(0, (x[:, None, :, None] * delta[:, :, None, :]).reshape(Y.size, -1))
            delta = delta @ weights[:-1].T * (1 - x[:, None, :-1] ** 2)
        jacobian, residuals = np.hstack(blocks), (outputs - Y).ravel()
        matrix, gradient = jacobian.T @ jacobian, jacobian.T @ residuals
        while damping < 1e10:
            factor = cho_factor(matrix + damping * np.eye(len(point)), check_finite=False)
            trial = point - cho_solve(factor, gradient, check_finite=False)
            if np.square(run_forward(trial, X)[1] - Y).sum() < residuals @ residuals:
                point, damping = trial, max(damping / 3, 1e-9)
                break
            damping *= 2
    return lambda X: run_forward(point, X)[1].reshape(len(X), *y.shape[1:])


def build_regressor(seed, **options):
    options |= {"hidden_layer_sizes": HIDDEN_SIZES, "activation": "tanh", "solver": "lm"}
    return MLPRegressor(random_state=seed, n_threads=1, **options)


def fit_lbfgs(X, y, sizes, alpha, seed):
    options = {"tol": 0, "max_iter": 15_000, "max_fun": 10**6, "random_state": seed}
    model = neural_network.MLPRegressor("squared_error", sizes, "tanh", solver="lbfgs", alpha=alpha)
    return model.set_params(**options).fit(X, y)


def time_call(function, *arguments):
    """Return the result and the CPU seconds. Every contender runs on one thread."""
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def compute_rmse(predicted, expected):
    return np.sqrt(np.mean(np.square(predicted - expected)))


def time_fit_to_error(X, y, X_test, y_test, rmse, seed):
    """Return the seconds of the shortest default fit that reaches a test error of `rmse`."""
    model = build_regressor(seed)
    model.fit(X, y, callbacks=[lambda _: compute_rmse(model.predict(X_test), y_test) <= rmse])
    model, seconds = time_call(build_regressor(seed, max_iter=model.n_iter_).fit, X, y)
    return seconds if compute_rmse(model.predict(X_test), y_test) <= rmse else np.inf


def measure_precision(function, seed):
    rows = sample_function(function, TRAINING_ROW_COUNT, np.random.default_rng(seed))
    X, y, X_test, y_test = rows
    ours, our_seconds = time_call(build_regressor(seed).fit, X, y)
    our_predictions, our_predict_seconds = time_call(ours.predict, X_test)
    lbfgs = min(
        (compute_rmse(model.predict(X_test), y_test), seconds)
        for model, seconds in (time_call(fit_lbfgs, X, y, *c, seed) for c in LBFGS_CANDIDATES)
    )
    predict, baseline_seconds = time_call(fit_numpy_baseline, X, y, seed)
    baseline_rmse = compute_rmse(predict(X_test), y_test)
    kernel = ConstantKernel() * RBF(np.ones(X.shape[1])) + WhiteKernel(0.01, (1e-10, 1))
    process, process_seconds = time_call(GaussianProcessRegressor(kernel).fit, X, y)
    process_predictions, process_predict_seconds = time_call(process.predict, X_test)
    return [
        *(compute_rmse(our_predictions, y_test), our_seconds, 1e3 * our_predict_seconds),
        *lbfgs,
        *(baseline_rmse, baseline_seconds, time_fit_to_error(*rows, baseline_rmse, seed)),
        *(compute_rmse(process_predictions, y_test), process_seconds),
        1e3 * process_predict_seconds,
    ]


def measure_noise(function, seed):
    rng = np.random.default_rng(seed)
    X, y, X_test, y_test = sample_function(function, NOISY_ROW_COUNT, rng)
    y, measurements = (rng.normal(values, NOISE_STD) for values in (y, y_test))
    model = build_regressor(seed, alpha="auto").fit(X, y)
    mean, std = model.predict(X_test, return_std=True)
    coverage = np.mean(abs(measurements - mean) <= norm.ppf(0.95) * std)
    best_rmse, best_alpha = min(
        (compute_rmse(build_regressor(seed, alpha=a).fit(X, y).predict(X_test), y_test), a)
        for a in FIXED_ALPHAS
    )
    rmse = compute_rmse(mean, y_test)
    return [model.alpha_, rmse, best_alpha, best_rmse, rmse / best_rmse, 100 * coverage]


def print_table(headers, measure, seed):
    """Print a row for each function and their geometric mean, and return that mean by header."""
    print(f"\n| Function (inputs) | {' | '.join(headers)} |\n|---|{'--:|' * len(headers)}")

    def print_row(name, values):
        cells = (f"{value:.1e}" if value < 0.003 else f"{value:.3g}" for value in values)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)

    rows = []
    for function, (low, _) in BOUNDS.items():
        rows.append(measure(function, seed))
        print_row(f"{function.__name__} ({len(low)})", rows[-1])
    print_row("Geometric mean", means := gmean(rows))
    return dict(zip(headers, means, strict=True))


def report_precision(seed):
    headers = [
        *("lm RMSE", "lm fit s", "lm predict ms", "L-BFGS RMSE", "L-BFGS fit s"),
        *("NumPy RMSE", "NumPy fit s", "lm s to that RMSE", "GP RMSE", "GP fit s", "GP predict ms"),
    ]
    means = print_table(headers, measure_precision, seed)
    print(f"\nRMSE over L-BFGS's: {means['lm RMSE'] / means['L-BFGS RMSE']:.3f} (target: 0.1).")
    ratio = means["lm s to that RMSE"] / means["NumPy fit s"]
    print(f"Time to NumPy's RMSE, over NumPy's time: {ratio:.2f} (target: 0.5).")


def report_noise(seed):
    headers = ["alpha_", "RMSE", "Best fixed alpha", "Its RMSE", "Ratio", "90% interval covers, %"]
    print_table(headers, measure_noise, seed)
    print("\nTargets: a ratio of at most 1.1, and a coverage of 87 to 93%.")


def report_jacobian(seed):
    X, y, X_test, _ = sample_function(three_outputs, 200, np.random.default_rng(seed))
    model = build_regressor(seed, max_iter=10).fit(X, y)
    calls = [partial(method, X_test[:1]) for method in (model.predict, model.jacobian)]
    repeats = [[timeit.timeit(call, number=100) for call in calls] for _ in range(20)]
    predict, jacobian = 1e4 * np.min(repeats, axis=0)
    print("\n| One row's predict | One row's jacobian | Ratio | Target |\n|--:|--:|--:|--:|")
    print(f"| {predict:.1f} µs | {jacobian:.1f} µs | {jacobian / predict:.1f} | 3 |")


def main():
    sections = {"precision": report_precision, "noise": report_noise, "jacobian": report_jacobian}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", choices=list(sections))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    with threadpool_limits(1):
        build_regressor(0, max_iter=1).fit([[0.0], [1.0]], [0.0, 1.0])  # Load the kernels.
        for name in options.sections or sections:
            sections[name](options.seed)


if __name__ == "__main__":
    main()
