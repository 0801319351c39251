"""Reads a .properties file as Java does: no quotes, no comment after a value, and Latin-1."""

import re
from pathlib import Path

_BLANK = " \t\f"
_ENTRY = re.compile(r"((?:\\.|[^\\=: \t\f])*)[ \t\f]*[=:]?[ \t\f]*(.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)")
_CONTROLS = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}


def read_properties(file: Path) -> dict[str, str]:
    properties, entry = {}, ""
    for line in (*file.read_text("latin-1").split("\n"), ""):
        line = line.lstrip(_BLANK)
        if not entry and line[:1] in ("", "#", "!"):
            continue
        entry += line
        if (len(line) - len(line.rstrip("\\"))) % 2:
            entry = entry[:-1]
        elif found := _ENTRY.fullmatch(entry):
            properties[_unescaped(found[1])], entry = _unescaped(found[2]), ""
    return properties


def _unescaped(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return chr(int(found[1][1:], 16)) if len(found[1]) > 1 else _CONTROLS.get(found[1], found[1])

    return _ESCAPE.sub(character, text)
