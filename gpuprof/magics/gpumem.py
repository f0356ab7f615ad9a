"""%gpumem and %gpudash: their flags, and what they do."""

from __future__ import annotations

import argparse
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic_arguments import MagicArgumentParser

from gpuprof.errors import DeviceError
from gpuprof.magics import flags
from gpuprof.shell import output
from gpuprof.shell.explainer import Explainer

MEMORY = flags.common_parser(label=False)
MEMORY.add_argument("--device", help="only this device: an index, name or UUID")
MEMORY.add_argument(
    "--release",
    action="store_true",
    help="drop outputs and the last traceback, and empty the frameworks' caches. "
    "Variables stay, but %%debug loses the last error",
)
MEMORY.add_argument(
    "--explain", choices=("on", "off"), help="only set whether out-of-memory errors are explained"
)

DASHBOARD = MagicArgumentParser(usage=argparse.SUPPRESS)
DASHBOARD.allow_abbrev = False
DASHBOARD.add_argument(
    "--track",
    action=argparse.BooleanOptionalAction,
    help="time every later cell and note its memory change; --no-track only stops that",
)
DASHBOARD.add_argument(
    "-v", dest="variable", metavar="NAME", type=flags.variable, help="store it as NAME"
)
DASHBOARD.add_argument("-q", dest="quiet", action="store_true", help="open no dashboard")


def _parse(parser: MagicArgumentParser, magic: str, line: str) -> argparse.Namespace:
    try:
        return parser.parse_args(flags.words(line))
    except (UsageError, ValueError) as error:
        raise UsageError(f"{error}. %{magic}? lists the flags.") from None


def show_memory(shell: Any, line: str, explainer: Explainer) -> Any:
    asked = _parse(MEMORY, "gpumem", line)
    if asked.explain:
        explainer.is_on = asked.explain == "on"
        if not asked.release:
            return None
    from gpuprof.shell.memory import memory

    try:
        report = memory(device=asked.device, release=asked.release)
    except DeviceError as error:
        raise UsageError(str(error)) from None
    if asked.variable:
        shell.user_ns[asked.variable] = report
    if not asked.quiet:
        output.show_once(report)
    return report if asked.output else None


class Tracking:
    """Whether cells are tracked, across `%gpudash` lines."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._tracker: Any = None

    def turn(self, on: bool) -> None:
        if on == (self._tracker is not None):
            return
        from gpuprof.measure.interrupts import HeldInterrupt
        from gpuprof.shell.tracker import Tracker

        with HeldInterrupt():  # half of its hooks could be neither used nor taken away
            if on:
                self._tracker = Tracker(self._shell)
                self._tracker.install()
            else:
                self._tracker.uninstall()
                self._tracker = None


def show_dashboard(shell: Any, line: str, tracking: Tracking) -> None:
    asked = _parse(DASHBOARD, "gpudash", line)
    if asked.track is not None:
        tracking.turn(asked.track)
    if asked.variable or not (asked.quiet or asked.track is False):
        from gpuprof.widgets.dashboard import Dashboard

        dashboard = Dashboard(display=not asked.quiet)
        if asked.variable:
            shell.user_ns[asked.variable] = dashboard
