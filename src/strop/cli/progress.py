"""Shows tuning's progress on standard error: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from typing import Any

from strop.files import FilePath
from strop.importers import ModelSource
from strop.profiling.text import printable
from strop.tuning.report import Progress, Report

LOG_SECONDS = 10


def tune_with_bar(model: ModelSource, path: FilePath, level: str | int, **keywords: Any) -> Report:
    """`strop.tune`. The bar is redrawn only between timings, which a thread of its own would disturb."""
    # Imported only now, since `strop bench --compiled` runs with NumPy alone.
    from rich.console import Console
    from rich.progress import BarColumn, TaskProgressColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    from strop.api.tune import tune

    console = Console(stderr=True)
    columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Bar("Tuning", *columns, console=console, auto_refresh=False, transient=True, disable=not console.is_terminal)
    task, logged = bar.add_task("", total=1), time.monotonic()

    def show(news: Progress) -> None:
        nonlocal logged
        text = f"{news.speedup:.2f}x so far, {printable(news.activity)}"
        bar.update(task, completed=max(news.done, bar.tasks[0].completed), description=text, refresh=True)
        if bar.disable and time.monotonic() > logged + LOG_SECONDS:
            logged = time.monotonic()
            print(f"Tuning: {bar.tasks[0].completed:.0%}, {text}", file=sys.stderr)

    try:
        with bar:
            return tune(model, path, level, progress=show, **keywords)
    except KeyboardInterrupt:
        print(f"What was tuned is kept in {printable(str(path))}; the same command resumes", file=sys.stderr)
        raise
