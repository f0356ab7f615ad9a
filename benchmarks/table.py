"""Prints results as Markdown."""

from __future__ import annotations

from collections.abc import Sequence


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def against(figure: float, target: float | None) -> str:
    return "" if target is None else f"{target:.3g}: {verdict(figure <= target)}"
