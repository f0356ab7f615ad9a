"""Records as pandas DataFrames."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import fields
from functools import singledispatch
from typing import Any

from gpuprof.analysis.comparison import BY_METHOD, TOTALS
from gpuprof.records import Section, Timing
from gpuprof.records.benchmark import FIGURES, Benchmark, Change, Comparison, Sweep
from gpuprof.records.profile import CopyTotal, Finding, KernelTotal, Line, Profile
from gpuprof.records.timeline import ROW
from gpuprof.records.timing import Calls

_STATISTICS = ("first_ms", "median_ms", "longest_ms")
_SPREADS = [f"{clock}_{statistic}" for clock in ("gpu", "host") for statistic in _STATISTICS]
_TIMES = ["gpu_ms", "host_ms", "wall_ms", *_SPREADS]
# Each table's record, and the properties that it shows beside the fields.
_TABLES: dict[str, tuple[Any, ...]] = {
    "kernels": (KernelTotal, "mean_ms"),
    "copies": (CopyTotal, "bytes_per_s"),
    "lines": (Line,),
    "findings": (Finding,),
}


def _pandas() -> Any:
    try:
        import pandas
    except ImportError as error:
        raise ImportError("to_pandas() needs pandas: install it, or use to_dict().") from error
    return pandas


def profile_frame(profile: Profile, table: str) -> Any:
    if table == "timeline":
        return _timeline_frame(profile)
    if table not in _TABLES:
        raise ValueError(f"The tables are {', '.join(_TABLES)} and timeline, not {table!r}.")
    kind, *derived = _TABLES[table]
    columns = [*(field.name for field in fields(kind)), *derived]
    cells = ([getattr(item, name) for name in columns] for item in getattr(profile, table))
    rows = [[cell.place if isinstance(cell, Line) else cell for cell in row] for row in cells]
    return _pandas().DataFrame(rows, columns=columns)


def _timeline_frame(profile: Profile) -> Any:
    timeline = profile.timeline
    frame = _pandas().DataFrame(timeline.rows if timeline else [], columns=[n for n, _ in ROW])
    activities, numbers = timeline.activities if timeline else (), frame.pop("activity")
    return frame.assign(
        lane=frame["lane"].map(
            dict(enumerate(n.name for n in (timeline.lanes if timeline else ())))
        ),
        line=frame["line"].map(dict(enumerate(line.place for line in profile.lines))),
        kind=numbers.map(dict(enumerate(activity.kind for activity in activities))),
        name=numbers.map(dict(enumerate(activity.name for activity in activities))),
    )


@singledispatch
def to_frame(record: object) -> Any:
    raise TypeError(f"{type(record).__name__} has no table.")


@to_frame.register
def _benchmark(result: Benchmark) -> Any:
    return _pandas().DataFrame({BY_METHOD[result.method]: result.times_ms})


@to_frame.register
def _comparison(result: Comparison) -> Any:
    whole = Change(kind="total", name=TOTALS.get(result.by, ""), a_ms=result.a_ms, b_ms=result.b_ms)
    rows = [vars(change) | {"change_ms": change.change_ms} for change in result.changes or [whole]]
    return _pandas().DataFrame(rows)


@to_frame.register
def _sweep(sweep: Sweep) -> Any:
    rows = [
        {"size": row.size if row.value is None else row.value, "implementation": row.implementation}
        | {name: getattr(row.benchmark, name, None) for name in (*FIGURES, "method", "cache")}
        | {"error": row.error}
        for row in sweep.rows
    ]
    return _pandas().DataFrame(rows).astype(dict.fromkeys(FIGURES, float))


@to_frame.register
def _timing(timing: Timing) -> Any:
    total = {
        "kind": "total",
        "name": timing.label,
        "path": (),
        "calls": 1,
        "gpu_calls": int(timing.gpu_ms is not None),
        "gpu_ms": timing.gpu_ms,
        "host_ms": timing.host_ms,
        "wall_ms": timing.wall_ms,
    }
    checkpoints = (_row("checkpoint", (c.tag,), c) for c in timing.checkpoints)
    frame = _pandas().DataFrame(
        [total, *checkpoints, *_sections(timing.sections, ())], columns=[*total, *_SPREADS]
    )
    return frame.astype(dict.fromkeys(_TIMES, float))


def _sections(sections: Sequence[Section], above: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    for section in sections:
        path = (*above, section.name)
        yield _row("section", path, section)
        yield from _sections(section.children, path)


def _row(kind: str, path: tuple[str, ...], calls: Calls) -> dict[str, Any]:
    row: dict[str, Any] = {"kind": kind, "name": path[-1], "path": path}
    row |= {name: getattr(calls, name) for name in ("calls", "gpu_calls", "gpu_ms", "host_ms")}
    for clock, spread in (("gpu", calls.gpu_spread), ("host", calls.host_spread)):
        row |= {f"{clock}_{name}": getattr(spread, name, None) for name in _STATISTICS}
    return row
