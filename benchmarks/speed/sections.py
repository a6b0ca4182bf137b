"""The benchmark sections and their targets. Each is a generator of result tables."""

import math
import statistics
from dataclasses import replace

from benchmarks.speed.report import Table, check_at_least, check_at_most
from benchmarks.speed.shapes import (
    LARGE,
    LBFGS,
    ONE_HOT,
    SPARSE,
    STANDARD_SHAPES,
    STREAM,
    TEXTBOOK,
    WIDE_LBFGS,
    generate_option_shapes,
    generate_random_shapes,
)
from benchmarks.speed.timing import FAILED, Implementation

OURS = Implementation("fastmlp", "ours")
SKLEARN = Implementation("scikit-learn", "scikit")
TORCH = Implementation("PyTorch", "pytorch")
COMPILED = Implementation("torch.compile", "pytorch", "compiled_fit")
JAX = Implementation("JAX", "xla")
ONNX = Implementation("ONNX Runtime", "runtime")
PEERS = (SKLEARN, TORCH, JAX)

PER_STEP = "Microseconds a step. The ratio is the fastest peer's time over fastmlp's."


def benchmark_train(runner):
    seed, all_shapes = runner.options.seed, list(generate_random_shapes(runner.options.seed))
    shapes, peers = runner.select_shapes(all_shapes), get_peers(runner.options)
    ceiling = runner.call("ceiling", "measure_gigaflops")
    rows = [
        {"shape": shape.name, "parameters": f"{shape.parameter_count:,}"}
        | _measure_row(runner, shape, [OURS, *peers], 1.3, 1e6 / shape.steps)
        for shape in shapes
    ]
    if shapes == all_shapes:
        mean = math.prod(row["ratio"] or math.nan for row in rows) ** (1 / len(rows))
        target = 3.5 if runner.call("ceiling", "has_avx512") else 3
        rows.append({"shape": "geometric mean", **check_at_least("ratio", mean, target)})
    compile_seconds = [runner.time(JAX, shape).compile_seconds for shape in shapes] or [math.nan]
    note = (
        f"Adam, ReLU and float32. {PER_STEP} Compile time is left out: for JAX, a median of "
        f"{statistics.median(compile_seconds):.1f} s for each network."
    )
    yield Table(f"Training on random shapes (--seed {seed})", note, rows)

    ceiling, rows = max(ceiling, runner.call("ceiling", "measure_gigaflops")), []
    for shape in runner.select_shapes(sorted(all_shapes, key=lambda shape: shape.flop)[-3:]):
        for variant in (shape, replace(shape, activation="leaky_relu")):
            speed = shape.flop * shape.steps / runner.time(OURS, variant).seconds / 1e9
            rows.append(
                {"shape": shape.name, "network": str(variant)}
                | {"GFLOP/s": _replace_nan(speed), "ceiling": ceiling}
                | check_at_least("% of ceiling", 100 * speed / ceiling, 85)
            )
    note = (
        "The three shapes with the most arithmetic in a step, against float32 multiply-adds in "
        "registers on all cores. With ReLU, products with a zero count even where they are "
        "skipped. A leaky ReLU leaves no zeros, so its rows count only executed products."
    )
    yield Table("Against the ceiling", note, rows)


def get_peers(options):
    return (*PEERS, COMPILED) if options.torch_compile else PEERS


def benchmark_fit(runner):
    epochs = dict(zip(STANDARD_SHAPES, (10, 6, 10, 4, 3, 2), strict=True))
    targets = {"float32": (50, 50, 15, 2.2, 2.2, 2.2), "float64": (30, 30, 8, 2, 2, 2)}
    rows = []
    for precision, ratios in targets.items():
        for shape in runner.select_shapes(STANDARD_SHAPES):
            count = 2 if runner.options.quick else epochs[shape]
            fit_shape = replace(shape, precision=precision, epochs=count)
            row = _measure_row(
                runner,
                fit_shape,
                [OURS, SKLEARN],
                ratios[STANDARD_SHAPES.index(shape)],
                1e3 * count,
            )
            rows.append(row | {"network": f"{fit_shape}, {shape.rows:,} rows, {count} epochs"})
    yield Table("A whole fit", "Milliseconds, with identical arguments.", rows)


def benchmark_options(runner):
    rows = [
        _measure_row(runner, shape, [OURS, *PEERS], 1.3, 1e6 / shape.steps)
        for shape in runner.select_shapes(generate_option_shapes(runner.options.seed))
    ]
    yield Table(f"Other options, on random shapes (--seed {runner.options.seed})", PER_STEP, rows)


def benchmark_bfloat16(runner):
    if not runner.call("ceiling", "has_fast_bfloat16"):
        return  # fastmlp would train in float32, and autocast would take minutes.
    autocast = TORCH._replace(label="PyTorch autocast")
    against_float32, against_autocast = [], []
    for shape in runner.select_shapes(LARGE):
        bfloat16_shape, scale = replace(shape, precision="bfloat16"), 1e6 / shape.steps
        timings = {OURS.label: runner.time(OURS, bfloat16_shape)}
        timings |= {peer.label: runner.time(peer, shape) for peer in PEERS}
        against_float32.append(_build_comparison_row(shape, timings, 2, scale))
        against_autocast.append(_measure_row(runner, bfloat16_shape, [OURS, autocast], 1.3, scale))
    yield Table("bfloat16 against the peers' float32", PER_STEP, against_float32)
    yield Table("bfloat16 against autocast", PER_STEP, against_autocast)


def benchmark_special(runner):
    def list_network_implementations(method):
        return [OURS._replace(function=f"network_{method}"), SKLEARN, TORCH, JAX]

    cases = {
        SPARSE: ([OURS, SKLEARN], 3),
        ONE_HOT: ([OURS, *PEERS], 1.3),
        LBFGS: ([OURS, SKLEARN], 3),
        WIDE_LBFGS: ([OURS, SKLEARN], 1.3),
        STREAM: (_bind_function("partial_fit", OURS, SKLEARN), 10),
        replace(TEXTBOOK, name="Network.step"): (list_network_implementations("step"), 1.3),
        replace(TEXTBOOK, name="Network.train"): (list_network_implementations("train"), 1.3),
    }
    rows = [
        _measure_row(runner, shape, *cases[shape], 1e6 / shape.steps)
        for shape in runner.select_shapes(cases)
    ]
    rows.sort(key=len, reverse=True)  # The first row sets the order of the columns.
    yield Table("Other ways to train", PER_STEP, rows)


def benchmark_predict(runner):
    for method in ("predict", "predict_proba"):
        implementations = _bind_function(method, OURS, SKLEARN)
        rows = [
            _measure_row(runner, replace(shape, batch=1, rows=32), implementations, 20, 1e6)
            | {
                "reading the weights": 1e6
                * runner.call("ceiling", "measure_weight_read_seconds", shape)
            }
            for shape in runner.select_shapes(STANDARD_SHAPES)
        ]
        yield Table(f"`{method}` on one row", "Microseconds a call.", rows)
    rows, implementations = [], _bind_function("predict_proba", OURS, SKLEARN, ONNX)
    for shape in runner.select_shapes(STANDARD_SHAPES):
        count = 2000 if runner.options.quick else 25_000 if shape.name == "wide" else 100_000
        batch_shape = replace(shape, batch=count, rows=count)
        rows.append(
            _measure_row(runner, batch_shape, implementations[:2], 3, 1e3)
            | _build_time_cells({ONNX.label: runner.time(implementations[2], batch_shape)}, 1e3)
        )
    note = "Milliseconds for the batch. The ratio is against scikit-learn."
    yield Table("`predict_proba` on many rows", note, rows)


def benchmark_tables(runner):
    implementations = [
        Implementation("TabularClassifier", "tables", "prepare_fastmlp"),
        Implementation("boosted trees", "tables", "prepare_boosted_trees"),
    ]
    max_rows = 2000 if runner.options.quick else 100_000
    cases = [
        ("fit", 0, 1000),
        ("fit", 0, max_rows // 10),
        *(("predict_proba", n, max_rows) for n in (1, max_rows)),
    ]
    rows = []
    for method, batch, count in cases:
        for shape in runner.select_shapes([replace(STANDARD_SHAPES[1], batch=batch, rows=count)]):
            timings = {
                implementation.label: runner.time(implementation, shape)
                for implementation in implementations
            }
            rows.append(
                {"method": method, "rows": batch or count, **_build_time_cells(timings, 1e3)}
            )
    note = "Milliseconds, for a frame of 20 columns with categories and nulls. There is no target."
    yield Table("Raw tables", note, rows)


def benchmark_memory(runner):
    row_count, rows = 10_000 if runner.options.quick else 200_000, []
    for shape in runner.select_shapes([STANDARD_SHAPES[2]]):
        small_peaks, large_peaks = (
            runner.call("contenders.ours", "measure_peak_bytes", replace(shape, rows=count))
            for count in (row_count, 10 * row_count)
        )
        rows += [
            {"shape": shape.name, "method": method}
            | {
                f"{row_count:,} rows": small_peaks[method] / 1e6,
                f"{10 * row_count:,} rows": large_peaks[method] / 1e6,
            }
            | check_at_most(
                "bytes a further row",
                round((large_peaks[method] - small_peaks[method]) / (9 * row_count)),
                8,
            )
            for method in small_peaks
        ]
    note = "Peak megabytes beyond the input and output. The target allows for an index."
    yield Table("Memory", note, rows)


def benchmark_search(runner):
    implementations = [
        Implementation("n_jobs=2", "ours", "search_with_two_jobs"),
        Implementation("n_jobs=1", "ours", "search_with_one_job"),
    ]
    sizes = {STANDARD_SHAPES[2]: 60_000, STANDARD_SHAPES[3]: 4096}
    rows = [
        _measure_row(
            runner,
            replace(shape, rows=1024 if runner.options.quick else sizes[shape]),
            implementations,
        )
        for shape in runner.select_shapes(sizes)
    ]
    yield Table("`GridSearchCV`", "Seconds for twelve fits of ten epochs, with warm workers.", rows)


def _bind_function(function, *implementations):
    return [implementation._replace(function=function) for implementation in implementations]


def _measure_row(runner, shape, implementations, target=1, scale=1):
    timings = {
        implementation.label: runner.time(implementation, shape)
        for implementation in implementations
    }
    return _build_comparison_row(shape, timings, target, scale)


def _build_comparison_row(shape, timings, target, scale):
    """Compare the first timing with the fastest other one. The ratio is NaN if a peer failed."""
    ours, *peers = timings.values()
    fastest = min((peer.seconds for peer in peers if not peer.skip_reason), default=math.nan)
    ratio = (
        math.nan if any(peer.skip_reason == FAILED for peer in peers) else fastest / ours.seconds
    )
    times = _build_time_cells(timings, scale)
    return {
        "shape": shape.name,
        "network": str(shape),
        **times,
        **check_at_least("ratio", ratio, target),
    }


def _build_time_cells(timings, scale):
    return {
        label: timing.skip_reason or timing.seconds * scale for label, timing in timings.items()
    }


def _replace_nan(value):
    return None if math.isnan(value) else value
