"""`fastmlp train`: its options, and what it prints."""

import glob
import math
import signal
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from fastmlp.cli import options, terminal
from fastmlp.cli.demos import TARGETS, Demo, load_demo
from fastmlp.cli.options import build_columns_option
from fastmlp.cli.trace import parse_list
from fastmlp.explain.formatting import format_count, format_names

if TYPE_CHECKING:
    from fastmlp.evaluation.task import Task
    from fastmlp.tables.reading import ReadOptions


USE_PLURALS = {
    "number": "numbers",
    "category": "categories",
    "date": "dates",
    "text": "text",
    "vector": "vectors",
    "weight": "weights",
}


@options.add_read_options
def train(
    read_options: ReadOptions,
    files: Annotated[
        list[str] | None,
        Argument(metavar="FILE...", help="Tables with the same columns, or - for standard input."),
    ] = None,
    target: Annotated[list[str] | None, build_columns_option("The column to predict.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="MODEL", help="Train again on all rows, and save here."),
    ] = None,
    report: options.Report = None,
    demo: Annotated[Demo | None, Option(help="A bundled table, in place of FILE.")] = None,
    task: Annotated[
        Literal["classification", "regression"] | None,
        Option(help="By default, inferred from the target."),
    ] = None,
    ignore: Annotated[list[str] | None, build_columns_option("A column to leave out.")] = None,
    categorical: Annotated[list[str] | None, build_columns_option("Its numbers are codes.")] = None,
    increasing: Annotated[
        list[str] | None, build_columns_option("The prediction never falls as this number rises.")
    ] = None,
    decreasing: Annotated[
        list[str] | None, build_columns_option("The prediction never rises as this number rises.")
    ] = None,
    time: Annotated[
        str | None,
        Option(
            metavar="COLUMN",
            help="Score on the latest rows by this column, or none.",
            show_default="the date column",
        ),
    ] = None,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Hold out whole groups, such as customers.")
    ] = None,
    weight: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's weight, such as its exposure.")
    ] = None,
    loss: Annotated[
        Literal["squared_error", "absolute_error", "poisson", "gamma", "tweedie"] | None,
        Option(help="The loss of a regression.", show_default="squared_error"),
    ] = None,
    power: Annotated[
        float | None,
        Option(metavar="P", help="Of --loss tweedie: above 1 and below 2.", show_default="1.5"),
    ] = None,
    positive: options.Positive = None,
    effort: Annotated[
        Literal["fast", "balanced", "best"], Option(help="How much time to spend on accuracy.")
    ] = "balanced",
    time_limit: Annotated[
        float | None, Option(metavar="SECONDS", help="For all of the training.")
    ] = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="An interrupted run of the same command resumes from it."),
    ] = None,
    seed: Annotated[
        int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds the split and the weights.")
    ] = 0,
    threads: options.Threads = None,
    device: Annotated[Literal["cpu", "gpu"], Option(help="Where to train.")] = "cpu",
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Train on this Dask scheduler's workers.")
    ] = None,
    preset: Annotated[
        Literal["tuned", "plain"],
        Option(help="An ensemble, or one textbook network. The next six options override it."),
    ] = "tuned",
    hidden: Annotated[str | None, Option(metavar="UNITS", help="Such as 64,32.")] = None,
    activation: Annotated[str | None, Option(metavar="NAME", help="Such as relu or tanh.")] = None,
    solver: Annotated[
        Literal["sgd", "adam", "adamw", "lbfgs"] | None, Option(help="The optimizer.")
    ] = None,
    learning_rate: Annotated[float | None, Option(metavar="RATE", help="The step size.")] = None,
    weight_decay: Annotated[
        float | None, Option(min=0, metavar="AMOUNT", help="The coefficient of weight decay.")
    ] = None,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="Passes over the rows.")] = None,
    as_json: options.Json = False,
) -> None:
    """Learn to predict a column of a table, and score that on held-out rows."""
    from fastmlp.engines import EngineConfig
    from fastmlp.evaluation import evaluate_holdout, load_task
    from fastmlp.evaluation.split import SplitError
    from fastmlp.model.activations import ELEMENTWISE_ACTIVATIONS, NON_MONOTONIC_ACTIVATIONS
    from fastmlp.tables.reading.sources import get_source_name
    from fastmlp.tables.schema import UnusedColumnWarning
    from fastmlp.tables.streaming import is_too_large
    from fastmlp.training.checkpoint import open_checkpoint

    files = [path for pattern in files or [] for path in _expand_wildcards(pattern)]
    if bool(files) == bool(demo):
        raise ValueError("Give one table: fastmlp train FILE --target COLUMN, or --demo digits.")
    for option, amount in {"--time-limit": time_limit, "--learning-rate": learning_rate}.items():
        if amount is not None and not 0 < amount < math.inf:
            raise ValueError(f"{option} must be above 0, not {amount:g}.")
    if activation is not None and activation not in ELEMENTWISE_ACTIVATIONS:
        raise ValueError(
            f"--activation {activation!r} is not one of {', '.join(ELEMENTWISE_ACTIVATIONS)}."
        )
    if (increasing or decreasing) and (
        solver == "lbfgs" or activation in NON_MONOTONIC_ACTIVATIONS
    ):
        option = "--solver lbfgs" if solver == "lbfgs" else f"--activation {activation}"
        raise ValueError(f"--increasing and --decreasing cannot hold with {option}. Leave it out.")
    if loss and task == "classification":
        raise ValueError(f"--loss {loss} is for a regression. Leave out --task classification.")
    if power is not None and (loss != "tweedie" or not 1 < power < 2):
        raise ValueError(
            f"--power {power:g} needs --loss tweedie, and a value above 1 and below 2."
        )
    sizes = None if hidden is None else parse_list("--hidden", hidden, int)
    if sizes and min(sizes) < 1:
        raise ValueError(f"--hidden needs 1 unit or more in each layer, not {hidden!r}.")
    options.check_outputs({"-o": output, "--report": report, "--checkpoint": checkpoint}, files)
    if checkpoint and (time_limit or solver == "lbfgs"):
        raise ValueError(
            "--checkpoint cannot resume a run with --time-limit or --solver lbfgs. Leave one out."
        )
    options.reject_table_names({"-o": output, "--report": report})

    if scheduler and device == "gpu":
        raise ValueError("Dask's workers train on CPUs. Leave out --scheduler or --device gpu.")
    if scheduler and files and is_too_large([*files]):
        raise ValueError(
            "--scheduler needs a file that fits in this machine's memory. Leave it out to stream "
            "the file, or from Python pass a Dask frame to fit."
        )
    if device == "gpu":
        EngineConfig(device="gpu").open_engine()  # Without a GPU, fail before the file is read.

    notes, source = terminal.Notes(), get_source_name([*files]) if files else str(demo)
    loaded_task = load_task(
        files or load_demo(source),
        target or ([] if files else [TARGETS[source]]),
        kind="regression" if loss else task,
        ignore=ignore or [],
        categorical=categorical or [],
        group=group,
        time=time,
        weight=weight,
        positive=positive,
        increasing=increasing or [],
        decreasing=decreasing or [],
        seed=seed,
        options=read_options,
        notify=notes.add,
    )
    _print_task(loaded_task, source, notes)
    with open_checkpoint(checkpoint, {}) as opened_checkpoint, _abort_on_interrupt():
        # The summary lists these columns. `main` restores the filters.
        warnings.simplefilter("ignore", UnusedColumnWarning)
        estimator = loaded_task.build_estimator(
            preset=preset,
            effort=effort,
            time_limit=time_limit,
            hidden_layer_sizes=sizes,
            activation=activation,
            solver=solver,
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            epochs=epochs,
            n_threads=threads,
            device=device,
            verbose=True,
            checkpoint=opened_checkpoint,
            **{name: value for name, value in {"loss": loss, "power": power}.items() if value},
        )
        try:
            result = evaluate_holdout(
                estimator,
                loaded_task,
                refit=output is not None,
                requires_score=output is None or report is not None,
                scheduler=scheduler,
                notify=notes.add,
                report_progress=terminal.print_status,
            )
        except SplitError as error:
            raise SplitError(f"{error} To train with no score, give -o and no --report.") from None
        if output:
            result.save_model(output)
        if report:
            result.write_report(report, source, notes, str(output) if output else None)
    _print_column_uses(result.summary)
    paths = {"model": output and str(output), "report": report and str(report)}
    (terminal.print_json if as_json else _print_result)(
        {"source": source, **result.summary, "notes": notes, **paths}
    )


def _expand_wildcards(pattern: str) -> list[str]:
    """Return the paths that match the * and ? in `pattern`, which Windows shells do not expand."""
    paths = [] if Path(pattern).exists() else glob.glob(pattern.replace("[", "[[]"))
    # Excel creates the lock file ~$NAME beside each open workbook.
    return sorted(path for path in paths if not Path(path).name.startswith("~$")) or [pattern]


def _print_task(task: Task, source: str, notes: terminal.Notes) -> None:
    table = task.table
    terminal.print_status(f"Read {format_count(table.read_row_count, 'row')} from {source}.")
    if table.stream:
        terminal.print_status("The table is too large for memory, and will be streamed.")
        notes.add(f"The checks and the score use a random sample of {len(table.frame):,} rows.")
    terminal.print_status(
        f"Task: {task.kind} of {format_names(table.target_names)}, {task.reason}."
    )
    if task.monotonic_cst and task.positive is not None:
        terminal.print_status(f"The constraints apply to the probability of {task.positive!r}.")


def _print_column_uses(summary: Mapping[str, Any]) -> None:
    names_by_use: dict[str, list[str]] = {}
    for column in summary["columns"]:
        use = "weight" if column["name"] == summary["weight"] else column["use"]
        names_by_use.setdefault(use, []).append(column["name"])
    for use, plural in USE_PLURALS.items():
        if names := names_by_use.pop(use, None):
            terminal.print_status(f"Used as {plural}: {format_names(names)}.")
    for use, names in names_by_use.items():
        terminal.print_status(f"Left out as {use}: {format_names(names)}.")


def _print_result(result: Mapping[str, Any], /) -> None:
    if result["held_out"]:
        terminal.print_holdout(result["held_out"], result["scores"])
        ranked = sorted(result["columns"], key=lambda column: -column["importance"])[:5]
        if leading := [
            f"{c['name']} {c['importance']:.0%}" for c in ranked if c["importance"] > 0.005
        ]:
            terminal.print_lines("", f"Most important: {', '.join(leading)}.")
    terminal.print_status(f"Training took {result['seconds']:.1f} s.")
    if result["report"]:
        terminal.print_status(f"Wrote the report to {result['report']}.")
    if result["model"]:
        terminal.print_status(f"Saved the model to {result['model']}.")
    else:
        terminal.print_status(
            "No model was saved. To train on all rows and keep it, add -o model.fastmlp."
        )


@contextmanager
def _abort_on_interrupt() -> Iterator[None]:
    """Make Ctrl-C end the command. An estimator would keep its partial weights as the model.

    This also replaces Polars' SIGINT handler, which does not wake a waiting thread.
    """
    is_interrupted = False

    def handle_interrupt(*_: object) -> None:
        nonlocal is_interrupted
        is_interrupted = True
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Training interrupted")  # Skips the rest of the fit.
            yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if is_interrupted:
            raise KeyboardInterrupt
