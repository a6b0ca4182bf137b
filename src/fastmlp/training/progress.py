"""A progress bar with the loss and the remaining time, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

NOTEBOOK_INTERVAL_SECONDS = 0.2


@contextmanager
def open_progress_bar(enabled: object) -> Iterator[Callable[[float, float], None] | None]:
    """Yield a function for `TrainingJob.report_progress`, or None if `enabled` is false."""
    if not enabled:
        yield None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    console = Console(stderr=True)
    if console.is_jupyter:  # There, Rich's live display needs ipywidgets.
        yield from _print_progress_lines()
        return
    with Progress(
        "Training",
        BarColumn(),
        TaskProgressColumn(),
        "{task.description}",
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=sys.stdout.isatty(),  # Printed lines go above the bar, or to their file.
    ) as bar:
        task = bar.add_task("", total=1.0)
        yield lambda fraction, loss: bar.update(
            task, completed=fraction, description=f"loss {loss:.4g}"
        )


def _print_progress_lines() -> Iterator[Callable[[float, float], None]]:
    """Yield a function that overwrites one line of plain text. Then print the last line."""
    line, start_time, next_time = "", time.monotonic(), 0.0

    def print_progress(fraction: float, loss: float) -> None:
        nonlocal line, next_time
        now = time.monotonic()
        remaining = (now - start_time) * (1 - fraction) / fraction if fraction else 0
        line = f"\rTraining {fraction:4.0%}  loss {loss:<10.4g} {remaining:6.0f} s left"
        if now >= next_time:
            next_time = now + NOTEBOOK_INTERVAL_SECONDS
            print(line, end="", file=sys.stderr, flush=True)

    yield print_progress
    print(line, file=sys.stderr)
