"""The text of `--help`."""

import json
import textwrap
from collections.abc import Mapping

from pydantic.fields import FieldInfo

from kfp_sagemaker.core.inputs import TYPES, choices_of, kind_of

_WIDTH = 100


def flags_section(title: str, fields: Mapping[str, FieldInfo]) -> str:
    """Lists flags with their descriptions, the required ones first."""
    entries = []
    for name, field in sorted(fields.items(), key=lambda item: not item[1].is_required()):
        value = "|".join(filter(None, choices_of(field))) or TYPES[kind_of(field)].in_help
        if field.is_required():
            note = "  (required)"
        else:
            note = f"  (default: {json.dumps(field.default)})" if field.default else ""
        entries.append(entry(f"--{name} {value}{note}", field.description or ""))
    return f"{title}:\n" + "\n".join(entries) if entries else ""


def example_section(where: str, command: str) -> str:
    return f"Example{', ' if where else ''}{where}:\n{textwrap.indent(command, ' ' * 4)}"


def entry(heading: str, description: str) -> str:
    return f"  {heading}\n" + textwrap.fill(
        description, _WIDTH, initial_indent=" " * 6, subsequent_indent=" " * 6
    )


def page(usage: str, description: str, *sections: str) -> str:
    parts = [f"Usage: kfp-sagemaker {usage}", description.strip(), *sections]
    return "\n\n".join(filter(None, parts))
