"""The `mlperf` commands."""

import dataclasses
import logging
import math
from typing import Any, Literal

from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.bundle import bundled
from kfp_sagemaker.core.errors import InputError
from kfp_sagemaker.core.files import user_path
from kfp_sagemaker.core.inputs import REQUIRED, Inputs, option
from kfp_sagemaker.metrics.mlperf.records import read_log
from kfp_sagemaker.metrics.mlperf.results import score_folder
from kfp_sagemaker.metrics.mlperf.run import NO_RECORDS, summarise
from kfp_sagemaker.metrics.scan.logfile import STANDARD_INPUT, read_blocks

logger = logging.getLogger(__name__)

_MAX_DEPTH = 32


class _MlperfOptions(Inputs):
    path: str = option(
        REQUIRED, "One run's log (a file, gzip, or - for standard input), or a folder of them."
    )
    target: float = option(
        None, "The quality to reach. By default the log's eval_target, or the benchmark's."
    )
    direction: Literal["", "maximize", "minimize"] = option(
        "", "Whether eval_accuracy should rise or fall. By default known from the benchmark or the curve."
    )


def _score(options: _MlperfOptions) -> dict[str, Any]:
    """Gives the time to train of one MLPerf log, or the score of a folder of them.

    Reads the :::MLLOG, :::MLL, :::MLPv0.5.0 and :::NVLOG formats.
    """
    lower_is_better = options.direction == "minimize" if options.direction else None
    path = user_path(options.path)
    if options.path != STANDARD_INPUT and path.is_dir():
        result: dict[str, Any] = _as_json(score_folder(path, options.target, lower_is_better))
    else:
        log = read_log(read_blocks(options.path))
        name = "Standard input" if options.path == STANDARD_INPUT else options.path
        if log.damaged and not log.records:
            raise InputError(
                f"{name} has no MLPerf record that can be read: {log.damaged} are damaged. "
                "If it is a JSON or CSV export from CloudWatch, save just the messages, as plain text."
            )
        if not log.records:
            raise InputError(f"{name} {NO_RECORDS}. `kfp-sagemaker mlperf logger` prints a logger to use.")
        run = summarise(log, options.target, lower_is_better)
        result = {"minutes": run.minutes, "converged": run.converged} | _as_json(run)
    for warning in result["warnings"]:
        logger.warning("%s", warning)
    return result


def _as_json(value: Any, depth: int = 0) -> Any:
    """Plain values. A log may hold NaN, which JSON cannot."""
    if dataclasses.is_dataclass(value):
        value = vars(value)
    elif hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict | list) and depth > _MAX_DEPTH:
        return "..."
    if isinstance(value, dict):
        return {key: _as_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item, depth + 1) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _print_logger(_: Inputs) -> None:
    """Prints a one-file MLPerf logger, to save beside a training script."""
    print((bundled("containers") / "common" / "mlperf_logger.py").read_text(encoding="utf-8"), end="")


COMMANDS = {
    "mlperf logger": Command(_print_logger, example="> mlperf_logger.py"),
    "mlperf": Command(_score, ("path",), example="run.log --target 0.9"),
}
