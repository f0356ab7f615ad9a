"""One use of `%%cudaprof` or `%cudaprof`."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from IPython.core.error import UsageError

from gpuprof.magics import flags
from gpuprof.magics.cudatime import CudaTime

if TYPE_CHECKING:
    from gpuprof.records import Timing

PARSER = flags.timing_parser()
PARSER.add_argument(
    "--no-lines", action="store_true", help="record only the GPU's side, which costs least"
)
PARSER.add_argument(
    "--follow",
    action="append",
    metavar="MODULE",
    help="show the lines of this module or package too; may be repeated",
)


class CudaProf(CudaTime):
    NAME, VERB, PARSER = "cudaprof", "profile", PARSER

    def _make_timer(self) -> Any:
        from gpuprof.measure.profiler import MagicProfiler

        modules = self._flags.follow or ()
        try:
            return MagicProfiler(self._flags.label, lines=not self._flags.no_lines, follow=modules)
        except ValueError as error:
            raise UsageError(str(error)) from None

    def _result(self) -> tuple[Any, Timing]:
        profile = self._timer.result
        timing = self._pools.added_to(profile.timing)
        return replace(profile, timing=timing), timing
