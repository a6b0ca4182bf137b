"""`fastmlp predict`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from fastmlp.cli import options, terminal
from fastmlp.cli.trace import parse_list
from fastmlp.explain.formatting import format_count

if TYPE_CHECKING:
    import polars as pl

    from fastmlp.tables.reading import ReadOptions


@options.add_read_options
def predict(
    read_options: ReadOptions,
    model: options.ModelPath,
    file: options.TablePath,
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv, .csv.gz, .parquet or .xlsx file.",
            show_default="CSV on standard output",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, options.build_columns_option("Carry it through as well.")
    ] = None,
    threshold: options.Threshold = None,
    positive: options.Positive = None,
    interval: Annotated[
        float | None,
        Option(
            metavar="COVERAGE", help="Add bounds that hold this share of outcomes, such as 0.9."
        ),
    ] = None,
    quantiles: Annotated[
        str | None,
        Option(metavar="LEVELS", help="Add these quantiles of the outcome, such as 0.1,0.5,0.9."),
    ] = None,
    explain: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Add the N columns that contribute most to each row."),
    ] = None,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Write a prediction for each row of a table, in order."""
    from fastmlp.serving.loaded_model import LoadedModel
    from fastmlp.serving.prediction_table import Request, predict_file
    from fastmlp.tables.writing import write_table

    output = None if str(output) == "-" else output
    options.check_outputs({"-o": output}, [model, file])
    levels = None if quantiles is None else parse_list("--quantiles", quantiles, float)
    request = Request(positive, threshold, interval, levels, explain)
    notes, row_count = terminal.Notes(), 0
    loaded_model = LoadedModel(model, threads, notes.add)

    is_text = output.suffix.lower() not in (".parquet", ".xlsx") if output else not as_json

    def predict_batches() -> Iterator[pl.DataFrame]:
        nonlocal row_count
        with terminal.track_row_count("Predicting") as print_count:
            for frame in predict_file(
                loaded_model, file, read_options, keep or [], request, is_text
            ):
                yield frame
                print_count(row_count := row_count + len(frame))

    frames = predict_batches()
    if as_json and output is None:
        records = [record for frame in frames for record in frame.iter_rows(named=True)]
        terminal.print_json({"rows": row_count, "predictions": records, "notes": notes})
        return
    is_terminal = output is None and sys.stdout.isatty()
    write_table(map(terminal.escape_frame, frames) if is_terminal else frames, output)
    if as_json:
        terminal.print_json({"rows": row_count, "output": str(output), "notes": notes})
    elif output is not None:
        terminal.print_status(f"Wrote {format_count(row_count, 'row')} to {output}.")
