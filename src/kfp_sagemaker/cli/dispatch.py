"""Finds the command that a command line names, importing only that one."""

import contextlib
import importlib
import json
from typing import Any

from kfp_sagemaker import __version__
from kfp_sagemaker.cli import flags, help
from kfp_sagemaker.cli.command import Command
from kfp_sagemaker.core.errors import InputError, near_miss, quoted
from kfp_sagemaker.core.inputs import kind_of, read_inputs
from kfp_sagemaker.operations import NAMES, load_operation

# Each is a command's first word, and the module of this package that declares it.
_MODULES = (
    *("demo", "run", "runs", "logs", "compare", "endpoints", "lint", "compile", "policy", "init", "doctor"),
    *("local", "metrics", "mlperf", "study", "manifests", "images"),
)


def dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else "--help"
    if first in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if first == "--version":
        print(__version__)
        return 0
    if first.replace("-", "_") in NAMES:
        from kfp_sagemaker.cli.operation import run_operation

        return run_operation(load_operation(first.replace("-", "_")), arguments[1:])
    if first not in _MODULES:
        remedy = near_miss(first, [*NAMES, *_MODULES]) or " See kfp-sagemaker --help."
        raise InputError(f"There is no command {quoted(first)}.{remedy}")
    commands = _commands(first)
    for name, command in commands.items():
        words = name.split()
        if arguments[: len(words)] == words:
            return _run(name, command, arguments[len(words) :])
    if arguments[1:] in ([], ["-h"], ["--help"]):
        print(help.page(f"{first} COMMAND", "", _listing("Commands", _descriptions(commands))))
        return 0
    raise InputError(f"There is no command {quoted(' '.join(arguments[:2]))}. Choose {', '.join(commands)}.")


def _commands(first_word: str) -> dict[str, Command]:
    try:
        commands: dict[str, Command] = importlib.import_module(f"{__package__}.{first_word}").COMMANDS
    except ModuleNotFoundError as error:
        # The components image holds only what the operations need.
        raise InputError(
            f"{first_word} needs {error.name}. Run it where the whole package is installed."
        ) from None
    return commands


def _run(name: str, command: Command, arguments: list[str]) -> int:
    fields = command.options.model_fields
    line = flags.parse(arguments, fields, [flag for flag, field in fields.items() if kind_of(field) is bool])
    if line.wants_help:
        usage = [
            name,
            *(word.upper() for word in command.positional),
            *[f"{command.rest.upper()} ..."] * bool(command.rest),
            "[FLAGS]",
        ]
        usage += ["--", f"{command.trailing.upper()} ..."] if command.trailing else []
        shown = {flag: field for flag, field in fields.items() if flag != command.trailing}
        where = "in a project from `kfp-sagemaker init`" if command.in_project else ""
        example = help.example_section(where, f"kfp-sagemaker {name} {command.example}".strip())
        print(help.page(" ".join(usage), command.description, example, help.flags_section("Flags", shown)))
        return 0
    given: dict[str, Any] = dict(line.flags)
    free = [flag for flag in command.positional if flag not in given]
    words = line.words if command.trailing else line.words + line.trailing
    if command.rest and words[len(free) :]:
        given[command.rest], words = words[len(free) :], words[: len(free)]
    if len(words) > len(free):
        remedy = "Put the command after --." if command.trailing else "See --help."
        raise InputError(f"{name} does not expect {quoted(words[len(free)])}. {remedy}")
    given |= zip(free, words, strict=False)
    if command.trailing and line.trailing:
        given[command.trailing] = line.trailing
    options, faults = read_inputs(command.options, given)
    if faults:
        raise InputError(*(fault.message for fault in faults))
    result = command.run(options)
    if isinstance(result, dict):
        print(json.dumps(result, indent=2, default=str))
    return result if isinstance(result, int) else 0


def _descriptions(commands: dict[str, Command]) -> dict[str, str]:
    return {name: command.description for name, command in commands.items()}


def _listing(title: str, descriptions: dict[str, str]) -> str:
    width = max(map(len, descriptions), default=0) + 2
    lines = [f"  {name:<{width}}{text.strip().splitlines()[0]}" for name, text in descriptions.items()]
    return "\n".join([f"{title}:", *lines])


def _overview() -> str:
    commands: dict[str, Command] = {}
    for word in _MODULES:
        with contextlib.suppress(InputError):
            commands |= _commands(word)
    return help.page(
        "COMMAND [FLAGS]",
        "Kubeflow Pipelines components for Amazon SageMaker. Each command takes --help.",
        help.example_section("with no AWS account", "kfp-sagemaker demo"),
        _listing("Operations", {name: load_operation(name).description for name in NAMES}),
        _listing("Other commands", _descriptions(commands)),
    )
