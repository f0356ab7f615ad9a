"""The lines of a kernel's own source on which its warps spent the most time."""

from __future__ import annotations

from typing import NamedTuple

from gpuprof.explaining.views import stalls
from gpuprof.explaining.views.figures import percent
from gpuprof.formatting.text import printable, shorten
from gpuprof.records.explanation import KernelExplanation, KernelLine

_MOST_LINES, _LEAST_SHARE = 10, 0.01
HINT = (
    "A warp waits on the line that first uses a slow result, and not on the one that asks for it."
)


class Row(NamedTuple):
    """`reason` is the main one. `about` has the share of each, and what the main one means."""

    number: str
    text: str
    share: float
    reason: str
    about: str

    @property
    def percent(self) -> str:
        return percent(self.share)


def by_file(kernel: KernelExplanation) -> dict[str, list[Row]]:
    """In the order of the source. A last row, under no file, adds up the lines left out."""
    lines = kernel.lines or ()
    hottest = sorted(range(len(lines)), key=lambda i: -lines[i].share)[:_MOST_LINES]
    kept = [lines[i] for i in sorted(hottest) if lines[i].share >= _LEAST_SHARE]
    files: dict[str, list[Row]] = {}
    for line in kept:
        files.setdefault(printable(line.file), []).append(_row(line, kernel.shared_bytes))
    if others := len(lines) - len(kept):
        share = sum(line.share for line in lines) - sum(line.share for line in kept)
        text = "1 other line" if others == 1 else f"{others:,} other lines"
        files.setdefault("", []).append(Row("", text, share, "", ""))
    return files


def _row(line: KernelLine, shared_bytes: int | None) -> Row:
    most = list(line.stalls.items())[:4]
    reasons = [(stalls.reason(name, shared_bytes), count) for name, count in most]
    shares = [f"{percent(count / (line.samples or 1))} {why.words}" for why, count in reasons]
    text = "(no source)" if line.text is None else line.text.strip().expandtabs(4)
    return Row(
        number=str(line.line),
        text=shorten(printable(text), 200),
        share=line.share,
        reason=reasons[0][0].words if reasons else "",
        about=f"{', '.join(shares)}\n{reasons[0][0].meaning}" if reasons else "",
    )
