"""Shows someone else's text on standard error as it comes, without its secrets and control characters."""

import re
import sys
import unicodedata
from typing import Self

from kfp_sagemaker.core.clock import Clock
from kfp_sagemaker.core.secrets import HIDDEN, masked, start_of_secret
from kfp_sagemaker.core.streams import tell

# A log shows only whole lines. So there a line ends at the first gap after this many characters or seconds.
_WIDTH, _SECONDS = 100, 2
_MARGIN = "| "  # It keeps the text from passing for one of the step's own messages.
_LONGEST_WORD = 4096
# How much of the earlier text is kept, since that may be what makes a word a secret.
_CONTEXT, _LONGEST_CONTEXT = 200, 16_384
_SHORTEST_TELLING_START = 4
_JOINERS = "\u200c\u200d"
_WORD_CHARACTERS = "".join(map(chr, range(ord("!"), ord("~") + 1)))
# A word with the gap after it, or one character of a script that has no gaps.
_PIECE = re.compile(r"[!-~]*[^!-~]|[!-~]+")


class LiveText:
    """Takes the text in any pieces. It holds back only the last word, and what may become a secret."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._is_terminal = sys.stderr.isatty()
        self._held = self._context = self._masked_context = ""
        self._column, self._line_began = 0, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        start = start_of_secret(self._held)
        if failure and len(self._held) - start >= _SHORTEST_TELLING_START:  # The rest would have told.
            self._held = self._held[:start] + HIDDEN
        self._release(len(self._held))
        if self._column:
            tell("\n")

    def write(self, text: str) -> None:
        if not text:
            return
        self._held += text.replace("\r", "")
        end = len(self._held.rstrip(_WORD_CHARACTERS))
        if len(self._held) - end > _LONGEST_WORD:
            end = len(self._held)
        while (start := start_of_secret(self._held[:end])) < end:
            end = len(self._held[:start].rstrip(_WORD_CHARACTERS))
        self._release(end)

    def _release(self, length: int) -> None:
        if not length:
            return
        text, self._held = self._held[:length], self._held[length:]
        whole = masked(self._context + text)
        if whole.startswith(self._masked_context):
            shown = whole[len(self._masked_context) :]
        else:  # The new text has changed what counts as a secret in the old. Their common end is safe.
            start = next(place for place in range(len(text) + 1) if whole.endswith(text[place:]))
            shown = HIDDEN + text[start:] if start else text
        self._context, self._masked_context = self._context + text, whole
        if len(self._context) > (_CONTEXT if whole == self._context else _LONGEST_CONTEXT):
            self._context = self._context[-_CONTEXT:]
            self._masked_context = masked(self._context)
        tell("".join(map(self._laid_out, _PIECE.findall(shown))))

    def _laid_out(self, piece: str) -> str:
        piece = piece[:-1] + _printable(piece[-1])
        is_first = not self._column
        if is_first:
            self._line_began = self._clock.now()
        self._column += len(piece)
        if not self._is_terminal:
            is_due = self._column >= _WIDTH or self._clock.now() - self._line_began >= _SECONDS
            is_gap = piece[-1] == " " or unicodedata.east_asian_width(piece[-1]) in "WF"
            if piece[-1] != "\n" and ((is_due and is_gap) or self._column >= _LONGEST_WORD):
                piece = f"{piece.rstrip(' ')}\n"
        if piece[-1] == "\n":
            self._column = 0
        return _MARGIN + piece if is_first and not self._is_terminal else piece


def _printable(character: str) -> str:
    """Spells out a character that would move the cursor, or reorder the line."""
    is_control = unicodedata.category(character) in ("Cc", "Cf", "Cs", "Zl", "Zp")
    return ascii(character)[1:-1] if is_control and character not in f"\n\t{_JOINERS}" else character
