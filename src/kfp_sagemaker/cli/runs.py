"""The `runs` command."""

import json
import logging
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from kfp_sagemaker.authoring.run.history import RunRecord, past_runs
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.errors import InputError, quoted
from kfp_sagemaker.core.files import user_path
from kfp_sagemaker.core.inputs import Inputs, option
from kfp_sagemaker.core.secrets import without_secrets
from kfp_sagemaker.local.folder import DEFAULT_FOLDER
from kfp_sagemaker.report.units import duration, shown

log = logging.getLogger(__name__)

_METRICS_SHOWN = 3


class _RunsOptions(Inputs):
    pipeline: str = option("", "Lists only the runs of the pipeline of this name.")
    limit: int = option(50, "The most runs to list.", ge=1)
    dir: str = option(DEFAULT_FOLDER, "The folder of the local service's state and of the steps' outputs.")


def runs(options: _RunsOptions) -> None:
    """Lists the runs that `run` and `run_pipeline` have made, newest first. Piped, it prints JSON."""
    wanted = options.pipeline.lower().replace("_", "-")
    pipelines: set[str] = set()
    listed: list[RunRecord] = []
    for run in past_runs(runs_folder(options.dir, options.was_given("dir"))):
        pipelines.add(run.pipeline)
        listed += [run] * (wanted in ("", run.pipeline))
        if len(listed) == options.limit:
            break
    if pipelines and not listed:
        log.warning("No run is of %s. The pipelines are %s.", quoted(wanted), quoted(sorted(pipelines), 400))
    if sys.stdout.isatty():
        print_table(("id", "pipeline", "started", "took", "state", "metrics"), map(_row, listed))
    else:
        print(json.dumps([_summary(run) for run in listed], indent=2))


def runs_folder(folder: str, is_given: bool) -> Path:
    if is_given and not user_path(folder).is_dir():
        raise InputError(f"dir: there is no folder {folder}. Check the path.")
    return user_path(folder) / "runs"


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [columns, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            "".join(filter(str.isprintable, cell)).ljust(width)
            for cell, width in zip(line, widths, strict=True)
        )
        print("  ".join(cells).rstrip())


def _started(run: RunRecord) -> datetime:
    return datetime.fromtimestamp(run.started).astimezone()


def _row(run: RunRecord) -> list[str]:
    metrics = ", ".join(
        f"{name} {shown(value)}" for name, value in islice(run.metrics.items(), _METRICS_SHOWN)
    )
    state = run.state + " on AWS" * run.aws
    return [
        run.id,
        run.pipeline,
        f"{_started(run):%Y-%m-%d %H:%M}",
        duration(run.seconds or None) or "",
        state,
        metrics,
    ]


def _summary(run: RunRecord) -> dict[str, Any]:
    steps = {
        step.name: {
            "display_name": step.shown,
            "state": step.state,
            "job_name": step.job_name,
            "metrics": step.metrics,
            "report": step.report,
        }
        for step in run.steps.values()
    }
    return {
        "id": run.id,
        "pipeline": run.pipeline,
        "state": run.state,
        "started": _started(run).isoformat(timespec="seconds"),
        "seconds": round(run.seconds, 1),
        "aws": run.aws,
        "parameters": without_secrets(run.parameters),
        "metrics": run.metrics,
        "error": run.error,
        "folder": str(run.folder),
        "steps": steps,
    }


COMMANDS = {"runs": Command(runs, ("pipeline",))}
