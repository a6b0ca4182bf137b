"""`fastmlp evaluate`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from fastmlp.cli import options, terminal
from fastmlp.explain.formatting import format_count

if TYPE_CHECKING:
    from fastmlp.tables.reading import ReadOptions


@options.add_read_options
def evaluate(
    read_options: ReadOptions,
    model: options.ModelPath,
    file: options.TablePath,
    target: Annotated[
        list[str] | None,
        options.build_columns_option("The true values, if not named as in training."),
    ] = None,
    weight: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The rows' weights.", show_default="as in training"),
    ] = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    report: options.Report = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Score a model on a table that holds the true values."""
    from fastmlp.evaluation import evaluate_model

    options.check_outputs({"--report": report}, [model, file])
    options.reject_table_names({"--report": report})
    notes = terminal.Notes()
    result = evaluate_model(
        model,
        file,
        target or (),
        weight=weight,
        positive=positive,
        threshold=threshold,
        report=report,
        n_threads=threads,
        options=read_options,
        notify=notes.add,
    )
    if as_json:
        terminal.print_json(result | {"notes": notes, "report": report and str(report)})
    else:
        terminal.print_lines(f"Score on {format_count(result['rows'], 'row')}")
        terminal.print_scores(result["scores"])
        if report:
            terminal.print_status(f"Wrote the report to {report}.")
