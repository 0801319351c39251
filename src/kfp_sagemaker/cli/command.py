"""What a command is. Each module of this package lists its own in `COMMANDS`, by their full names."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from kfp_sagemaker.core.inputs import Inputs


@dataclass(frozen=True)
class Command:
    """A command that is not an operation.

    Attributes:
        run: Takes the options, whose type declares the flags. A map that it returns is printed as JSON; a
            number is the exit code. Its docstring is the help, and the first line of that the summary.
        positional: The options that may be given without their flag, in order.
        trailing: The list option that takes the words after `--`.
        rest: The list option that takes all further words.
        example: What follows the command's name in the example that opens its help.
        in_project: The example needs the project that `init` writes, or a run of it.
    """

    run: Callable[[Any], dict[str, Any] | int | None]
    positional: tuple[str, ...] = ()
    trailing: str = ""
    rest: str = ""
    example: str = ""
    in_project: bool = False

    @property
    def description(self) -> str:
        return inspect.getdoc(self.run) or "-"

    @property
    def options(self) -> type[Inputs]:
        return cast(type[Inputs], next(iter(self.run.__annotations__.values())))
