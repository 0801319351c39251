"""Decides what is a secret, and keeps it out of all that is shown: logs, errors, dry runs and reports."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from kfp_sagemaker.core.secret_names import NAME_SIGN, Secrecy, secrecy_of

HIDDEN = "(hidden)"
_SHORTEST_REMEMBERED = 8
_SHORTEST_WORD = 4

# What a secret's name may hold instead: a switch, a small number, a placeholder, a regex or a location.
_NO_SECRET = re.compile(
    r"(?i:true|false|none|null|yes|no|on|off)?|-?\d{1,3}|-?\d*\.\d+(e-?\d+)?|\d+e-?\d+"
    r"|\$\{[^}]*\}|\$[A-Z_]+|\{\{.*\}\}|<[^>]*>|\[[A-Z]+\]|\(.*\)|(arn:aws|s3://|alias/)[^?]*|/(opt|etc|run|var|tmp|mnt|home)/.*"
)
_COUNT_OR_FILE = re.compile(r"\d{1,5}|[\w./-]+\.[a-z]{2,7}")
_PLAIN_WORDS = re.compile(r"[A-Za-z_./]{1,19}")
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{8,}|[A-Za-z]{20,}")

# Secrets that tell by their shape, each as the group `secret`, behind a text that is quick to look for.
_SHAPES = [
    (sign, re.compile(pattern))
    for sign, pattern in (
        ("@", r"://[^/@\s:]{0,256}:(?P<password>)(?P<secret>[^/\s]{1,512})@"),
        ("@", r"https?://(?P<secret>[^/@\s:]{1,512})@"),
        ("bearer ", r"(?i:bearer) (?P<secret>(?![a-z]{1,15}\b(?!-))[\w.~+/=-]{6,})"),
        ("authorization", r"(?i:authorization\W{1,6}(bearer|basic|token)) (?P<secret>[\w.~+/=-]+)"),
        ("=", r"[?&](?i:sig|signature|x-amz-signature|x-goog-signature|key)=(?P<secret>[^&\s'\"\\]+)"),
        ("private key", r"(?s)(?P<secret>-----BEGIN [A-Z ]{0,20}PRIVATE KEY.*?(-----END [A-Z ]+-----|\Z))"),
        ("hooks.slack", r"hooks\.slack\.com/services/(?P<secret>[\w/]+)"),
        ("eyj", r"(?<![\w-])(?P<secret>eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+)"),
        ("sk-", r"(?<![\w-])(?P<secret>sk-(?=[\w-]{0,64}[A-Za-z0-9]{16})[\w-]+)"),
        *(
            (start.lower(), rf"(?<![A-Za-z0-9])(?P<secret>{start}{rest})")
            for start, rest in (
                ("AKIA", r"[A-Z0-9]{16}"),
                ("ASIA", r"[A-Z0-9]{16}"),
                ("AIza", r"[\w-]{30,}"),
                ("hf_", r"[A-Za-z0-9]{16,}"),
                ("gh", r"[opsu]_[A-Za-z0-9]{16,}"),
                ("github_pat_", r"\w{16,}"),
                ("glpat-", r"[\w-]{16,}"),
                ("xox", r"[abprs]-[\w-]{10,}"),
            )
        ),
    )
]
# A name and what ties it to a value: name=, "name": , --name and '--name', but not an ARN's :secret:
_NAMING = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,80}+)"
    r"(?P<tie>(\\{0,3}['\"])?( ?=(?!=) ?|:(?<!:secret:) ?|, ?| ))"
    r"(\"(?=\\+\"))?(?P<quote>\\{0,3}['\"])?"
)
_BARE_VALUE = re.compile(r"[^\s&,;'\"\\]+")
_END_OF_FIELD = re.compile(r"[ \t]*($|[,;&'\"])", re.MULTILINE)

_known: set[str] = set()
_known_words: set[str] = set()  # Too short to be hidden inside longer words.

# Takes a secret and the name that gave it away, if one did. Returns what is to stand in its place.
_Hide = Callable[[str, str], str]


def remember(document: Any) -> None:
    """Has the secrets in a request hidden from now on, also where a program or AWS repeats them unnamed."""

    for _, secret in suspects_in(document):
        bare = secret.strip("\"' ").removeprefix("Bearer ")
        if len(bare) >= _SHORTEST_REMEMBERED and bare != HIDDEN and "${env:" not in bare:
            _known.update(_spellings(bare))


def remember_value(secret: str) -> None:
    """Has a text hidden from now on, whatever its name or shape. A log may show its lines one by one."""
    whole = secret.strip()
    for text in (whole, *map(str.strip, whole.splitlines())):
        if len(text) >= _SHORTEST_REMEMBERED:
            _known.update(_spellings(text))
    if _SHORTEST_WORD <= len(whole) < _SHORTEST_REMEMBERED:
        _known_words.update(_spellings(whole))


def _spellings(text: str) -> set[str]:
    return {text, json.dumps(text)[1:-1], repr(text)[1:-1], text.replace("'", "'\"'\"'")}


def suspects_in(document: Any) -> list[tuple[str, str]]:
    """What would be hidden in a plain value: the name that gives each away, if one does, and its text."""
    found = []

    def note(secret: str, name: str) -> str:
        found.append((name, secret))
        return HIDDEN

    _replaced(document, "", note)
    return found


def without_secrets(document: Any, path: Sequence[str | int] = ()) -> Any:
    """A copy of any plain value, fit to be shown. `path` holds the names under which it stands."""
    names = [step for step in path if isinstance(step, str)]
    if len(path) > 1 and path[-1] == "Key" and isinstance(path[-2], int):
        names[-1] = ""  # In a list of tags, Key holds a name and no key in the secret sense.
    outer = next((name for name in names if secrecy_of(name) is Secrecy.CERTAIN), "")
    return _replaced(document, outer or "".join(names[-1:]), _hide)


def masked(text: str) -> str:
    """A message or a program's lines, fit to be shown. Mask a text before you cut it."""
    return _in_text(text, _hide)


def start_of_secret(text: str) -> int:
    """Where the text ends in the start of a known secret, which more text may complete. Else its length."""
    earliest = len(text)
    for secret in (*_known, *_known_words):
        place = text.find(secret[0], max(len(text) - len(secret) + 1, 0), earliest)
        while place >= 0 and not secret.startswith(text[place:]):
            place = text.find(secret[0], place + 1, earliest)
        earliest = place if place >= 0 else earliest
    return earliest


def _hide(_secret: str, _name: str) -> str:
    return HIDDEN


def _replaced(value: Any, name: str, hide: _Hide) -> Any:
    if isinstance(value, dict):
        # The API writes a tag as Key and Value, and a parameter's choices as Name and Values.
        label = str(value.get("Key", value.get("Name", "")))
        inherited = name if secrecy_of(name) is Secrecy.CERTAIN else ""
        own = {"Key": "", "Value": label, "Values": label}
        return {
            key: _replaced(item, inherited or own.get(key, str(key)), hide) for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        flags = [word if isinstance(word, str) and re.fullmatch(r"-[\w-]+", word) else "" for word in value]
        return [
            item if flag.startswith("--") else _replaced(item, before or name, hide)
            for before, flag, item in zip(["", *flags], flags, value, strict=False)
        ]
    if isinstance(value, str | int) and _is_secret(name, str(value)):
        return hide(str(value), name)
    return _in_string(value, hide) if isinstance(value, str) else value


def _in_string(text: str, hide: _Hide) -> str:
    """A hyperparameter that is a map or a list travels as JSON."""
    if not text.startswith(("{", "[")):
        return _in_text(text, hide)
    try:
        document = json.loads(text)
        shown = _replaced(document, "", hide)
    except (ValueError, RecursionError):
        return _in_text(text, hide)
    return text if shown == document else json.dumps(shown, separators=(",", ":"), ensure_ascii=False)


def _is_secret(name: str, value: str) -> bool:
    secrecy, value = secrecy_of(name), value.strip("\"' ")
    if secrecy is Secrecy.NONE or _NO_SECRET.fullmatch(value):
        return False
    if secrecy is Secrecy.CERTAIN:
        return True
    # `weights_key=state_dict` names something. An environment variable gets no such benefit of the doubt.
    return not (_COUNT_OR_FILE.fullmatch(value) or (_PLAIN_WORDS.fullmatch(value) and not name.isupper()))


def _in_text(text: str, hide: _Hide) -> str:
    def replace(found: re.Match[str]) -> str:
        start, end = (place - found.start() for place in found.span("secret"))
        name = "password" if "password" in found.groupdict() else ""
        return found[0][:start] + hide(found["secret"], name) + found[0][end:]

    if hide is _hide:
        text = _without_known(text)
    lowered = text.lower()
    for sign, shape in _SHAPES:
        if sign in lowered:
            text = shape.sub(replace, text)
    # A job's log passes through here, so the slow search runs only on the lines that could need it.
    if not NAME_SIGN.search(lowered):
        return text
    lines = text.split("\n")
    return "\n".join(_in_pairs(line, hide) if NAME_SIGN.search(line.lower()) else line for line in lines)


def _without_known(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, HIDDEN)
    for word in sorted(_known_words):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", HIDDEN, text)
    return text


def _in_pairs(line: str, hide: _Hide) -> str:
    pieces, done = [], 0
    for found in _NAMING.finditer(line):
        name, tie, start = found["name"], found["tie"].strip("\\'\" "), found.end()
        if start <= done or secrecy_of(name) is Secrecy.NONE or (tie in ("", ",") and name[0] != "-"):
            continue
        if found["quote"]:
            closing = re.compile(rf"(?<!\\){re.escape(found['quote'])}").search(line, start)
            end = closing.start() if closing else len(line)
        else:
            end = bare.end() if (bare := _BARE_VALUE.match(line, start)) else start
        value = line[start:end]
        # Our own messages read "NAME: what is wrong".
        stands_alone = found["quote"] or _END_OF_FIELD.match(line, end) or _OPAQUE.match(value)
        if (tie != ":" or stands_alone) and not value.startswith(("--", "(")) and _is_secret(name, value):
            pieces += [line[done:start], hide(value, "")]
            done = end
    return "".join([*pieces, line[done:]])
