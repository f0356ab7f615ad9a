"""The flags that the measuring magics share."""

from __future__ import annotations

import argparse
import functools
import keyword
import re
import shlex

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser


def variable(name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise argparse.ArgumentTypeError(f"{name!r} cannot be a variable's name")
    return name


def common_parser(label: bool = True) -> MagicArgumentParser:
    parser = MagicArgumentParser(usage=argparse.SUPPRESS)
    parser.allow_abbrev = False  # a later flag must not change what a shortened one means
    parser.add_argument("-o", dest="output", action="store_true", help="return the record")
    parser.add_argument(
        "-v", dest="variable", metavar="NAME", type=variable, help="store it as NAME"
    )
    parser.add_argument("-q", dest="quiet", action="store_true", help="print nothing")
    if label:
        parser.add_argument("--label", metavar="TEXT", help="a name for the result")
    return parser


def timing_parser() -> MagicArgumentParser:
    parser = common_parser()
    parser.add_argument(
        "--lines", action="store_true", help="put a checkpoint after each top-level statement"
    )
    parser.add_argument(
        "--peak", action="store_true", help="reset torch's peak counter, so that the peak is exact"
    )
    return parser


WORD = r"""(?:[^\s'"]|'[^']*'|"[^"]*")+"""
_BEFORE_COMMENT = re.compile(rf"(?:\s*+(?!#){WORD})*+(?=\s*#)")
_FLAG = re.compile(rf"\s*(?:(?:-[oq]*v|--label|--follow)\s+{WORD}|(?!--\s)-{WORD})")


def split(line: str, flag: re.Pattern[str] = _FLAG) -> tuple[str, str]:
    """A line magic's flags, and the code after them exactly as it was typed."""
    end = 0
    while found := flag.match(line, end):
        end = found.end()
    return line[:end], re.sub(r"^\s*(--\s+)?", "", line[end:])


def words(text: str) -> list[str]:
    commented = _BEFORE_COMMENT.match(text)
    lexer = shlex.shlex(commented[0] if commented else text, posix=True)
    lexer.commenters = ""  # it would also cut run#1 short
    lexer.whitespace_split = True
    lexer.escape = ""  # a label keeps its backslashes
    return list(lexer)


@functools.lru_cache(maxsize=64)
def parse(parser: MagicArgumentParser, text: str) -> argparse.Namespace:
    try:
        return parser.parse_args(words(text))
    except (UsageError, ValueError) as error:
        *most, last = (f"{a.option_strings[0]} {a.metavar or ''}".strip() for a in parser._actions)
        raise UsageError(
            f"{error}. The flags are {', '.join(most)} and {last}; quote a label that has spaces."
        ) from None
