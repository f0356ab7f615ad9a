"""The flags that the measuring magics share."""

from __future__ import annotations

import argparse
import functools
import keyword
import re
import shlex
from dataclasses import dataclass

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser


@dataclass(frozen=True)
class Flags:
    output: bool
    variable: str | None
    quiet: bool
    label: str | None
    lines: bool


def _variable(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise argparse.ArgumentTypeError(f"{name!r} cannot be a variable's name")
    return name


PARSER = MagicArgumentParser(usage=argparse.SUPPRESS)
PARSER.allow_abbrev = False  # a later flag must not change what a shortened one means
PARSER.add_argument("-o", dest="output", action="store_true", help="return the record")
PARSER.add_argument("-v", dest="variable", metavar="NAME", type=_variable, help="store it as NAME")
PARSER.add_argument("-q", dest="quiet", action="store_true", help="print nothing")
PARSER.add_argument("--label", metavar="TEXT", help="a name for the result")
PARSER.add_argument(
    "--lines", action="store_true", help="put a checkpoint after each top-level statement"
)

_WORD = r"""(?:[^\s'"]|'[^']*'|"[^"]*")+"""
_BEFORE_COMMENT = re.compile(rf"(?:\s*+(?!#){_WORD})*+(?=\s*#)")
_FLAG = re.compile(rf"\s*(?:(?:-[oq]*v|--label)\s+{_WORD}|(?!--\s)-{_WORD})")


def split(line: str) -> tuple[str, str]:
    """A line magic's flags, and the code after them exactly as it was typed."""
    end = 0
    while flag := _FLAG.match(line, end):
        end = flag.end()
    return line[:end], re.sub(r"^\s*(--\s+)?", "", line[end:])


@functools.lru_cache(maxsize=64)
def parse(text: str) -> Flags:
    commented = _BEFORE_COMMENT.match(text)
    words = shlex.shlex(commented[0] if commented else text, posix=True)
    words.commenters = ""  # it would also cut run#1 short
    words.whitespace_split = True
    words.escape = ""  # a label keeps its backslashes
    try:
        return Flags(**vars(PARSER.parse_args(list(words))))
    except (UsageError, ValueError) as error:
        raise UsageError(
            f"{error}. The flags are -o, -v NAME, -q, --label TEXT and --lines; "
            "quote a label that has spaces."
        ) from None
