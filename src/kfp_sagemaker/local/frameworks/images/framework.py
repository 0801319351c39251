"""The ways in which one framework image differs from another."""

import functools
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

JSON, CSV, NPY, ANY = "application/json", "text/csv", "application/x-npy", "*/*"

ScriptHandler = Callable[..., Any]


class HandlerInput(NamedTuple):
    """A request, as a script's `transform_fn` gets it."""

    body: str | bytes | bytearray
    content_type: str | None
    accept: str


@dataclass(frozen=True)
class Answer:
    """A model server's reply."""

    body: bytes
    content_type: str
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


class UnsupportedFormatError(Exception):
    """A default handler has no reader or no writer for a content type."""

    def __init__(self, content_type: str | None) -> None:
        message = f"The content type {content_type!r} needs an input_fn or an output_fn that handles it."
        plain = (content_type or "").partition(";")[0].strip().lower()
        if plain != content_type and plain in (JSON, CSV, NPY):
            message += f" The image compares the whole text, so write just {plain}."
        super().__init__(message)


@dataclass(frozen=True)
class TrainingRules:
    """How an image starts a training script.

    Attributes:
        module: The value of SM_FRAMEWORK_MODULE.
        joins_hosts: It sets MASTER_ADDR and MASTER_PORT, and can start torchrun.
        uses_shell: It joins the arguments with spaces, and lets a shell split them.
        always_packages: It runs every entry point as a module, with or without a setup.py.
        has_inference_toolkit: A training script can import `sagemaker_inference.environment`.
        separates_model_dirs: In a tuning job, it appends the trial's name to the hyperparameter `model_dir`.
    """

    module: str | None = None
    joins_hosts: bool = False
    uses_shell: bool = False
    always_packages: bool = False
    has_inference_toolkit: bool = True
    separates_model_dirs: bool = False


@dataclass(frozen=True)
class ServingRules:
    """How an image serves a script's handlers.

    Attributes:
        defaults: The handlers that a script may leave out, by name.
        read: Makes the handlers' input of a body, and of headers with lower-case names.
        answer: Makes a reply of what the last handler returned, given the accepted type.
        error_status: The status for an exception.
        passes_context: A handler with one more parameter than usual gets the server's context.
        installs_package: It installs code that has a setup.py.
        default_program: The script if the model names none. An image that has one looks only in model/code,
            works in the model's folder, and serves a model without any script too.
        hub_variable: Names a model that the image downloads.
        shared_modules: Imported once for all the workers of a multi-model endpoint, which saves memory.
    """

    defaults: Mapping[str, ScriptHandler]
    read: Callable[[bytes, Mapping[str, str]], HandlerInput]
    answer: Callable[[Any, str], Answer]
    error_status: Callable[[Exception], int] = lambda _: 500
    passes_context: bool = False
    installs_package: bool = False
    default_program: str = ""
    hub_variable: str = ""
    shared_modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Framework:
    """An image.

    Attributes:
        repositories: A regular expression for its names.
        toolkits: Which of the packages that `toolkits/` stands in for it has.
        library: The package whose version its tag names.
        moved_modules: By that version, the names of modules that have since moved, and their new names.
        multi_model: How it serves a multi-model endpoint, if it has another server for that. Such an image
            takes one script for all models. The others take each archive's own.
    """

    name: str
    repositories: str
    training: TrainingRules
    serving: ServingRules
    toolkits: tuple[str, ...] = ()
    library: str = ""
    moved_modules: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    multi_model: ServingRules | None = None


@functools.lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    """Write to the log, from inside a job's process."""
    print(f"[local service] warning: {message}", file=sys.stderr)
