"""Which of several processes holds the others up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from gpuprof.records import Profile, Ranks


def side_by_side(profiles: Mapping[str, Profile], notes: Iterable[str] = ()) -> Ranks:
    return Ranks(names=tuple(profiles), profiles=tuple(profiles.values()), notes=tuple(notes))
