"""Watches the code's launches, and has those that matter replayed just before they run."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from gpuprof.backend.cupti import frees
from gpuprof.backend.cupti.launches import Launch
from gpuprof.backend.cupti.rehearsal import NotRestoredError, Rehearsal
from gpuprof.backend.cupti.session import CuptiError
from gpuprof.backend.driver import Driver
from gpuprof.backend.system import system
from gpuprof.errors import CudaError
from gpuprof.explaining import notes
from gpuprof.explaining.choice import Chooser, Pattern
from gpuprof.explaining.interrupts import InterruptRelay
from gpuprof.explaining.kernel_times import KernelTimes
from gpuprof.explaining.metrics import DURATION, UnknownMetricError
from gpuprof.explaining.other_threads import Gate
from gpuprof.explaining.own_launches import FIRST_TIMED, OwnLaunches
from gpuprof.explaining.replays import Replays
from gpuprof.formatting.kernel_classes import category
from gpuprof.formatting.kernel_names import short_name
from gpuprof.formatting.text import listed
from gpuprof.formatting.units import format_time
from gpuprof.frameworks import pools, streams
from gpuprof.host.progress import ProgressBar
from gpuprof.records.timeline import Activity
from gpuprof.tracing.other_profilers import StartHooks

# For all replays. None starts after that. A pattern may choose four times as many kernels.
MOST_S, MOST_S_WITH_A_PATTERN = 20.0, 80.0
LONGEST_KERNEL_MS = 1000.0
_CALLS_BETWEEN_READS = 64
_PROGRESS_EVERY_NS = 200_000_000


class Counting:
    """The listener to a trace's launches. A failure ends the counting, and never the code."""

    def __init__(
        self,
        driver: Driver,
        times: KernelTimes,
        replays: Replays,
        pattern: Pattern | None,
        interrupt: InterruptRelay,
        progress: ProgressBar,
    ) -> None:
        self._driver, self._times, self._replays, self._pattern = driver, times, replays, pattern
        self._interrupt, self._progress = interrupt, progress
        self._chooser, self._gate = Chooser(times, pattern), Gate()
        self._now_ns = system().libraries.now_ns
        self.readings: dict[Activity, dict[str, float]] = {}
        self.reasons: dict[str, str | None] = {}
        """For each kernel that was launched outside a graph, what kept it from being replayed."""
        self.lines = replays.lines
        self.is_wanted = True
        self.failure: str | None = None
        self.damage: str | None = None
        """Set if a replay has changed what the code computes."""
        self._own = OwnLaunches(times, replays, self._chooser)
        self._own_passes = 0  # set once the card is found too full for a replay
        self._is_in_own_pass = False
        self._calls = self._said_ns = 0
        self._spent_s = 0.0
        self._is_closed = False
        self._gate.open()
        # The trace lets CUPTI go for a framework's profiler. The counters must be given up first.
        self._start_hooks = StartHooks(self.close)

    @property
    def is_on(self) -> bool:
        return self.is_wanted and not self.failure

    @contextmanager
    def _noting_failures(self) -> Iterator[None]:
        try:
            yield
        except (CuptiError, CudaError, UnknownMetricError) as error:
            self.failure = self.failure or str(error)
        except Exception as error:  # the user's code must survive any fault of ours
            self.failure = self.failure or notes.UNEXPECTED.format(error=error)

    def before(self, launch: Launch | None) -> None:
        with self._gate.lock:
            with self._noting_failures():
                if not self._is_closed:
                    self._meet(launch)
            self._gate.enter()

    def after(self) -> None:
        if self._is_in_own_pass:  # then no other thread is past the gate
            self._is_in_own_pass = False
            began_ns = self._now_ns()
            with self._noting_failures():
                self._own.end()
            self._spent_s += (self._now_ns() - began_ns) / 1e9
            self._gate.lock.release()
        self._gate.leave()

    def _meet(self, launch: Launch | None) -> None:
        self._calls += 1
        if not self._calls % _CALLS_BETWEEN_READS:
            self._times.update_if_due()
        if not launch or not self.is_on:
            return
        name = launch.name
        is_due = self._chooser.is_due(launch) or self._own.wants(launch)
        if not is_due or (self._pattern and not self._pattern.matches(name)):
            return
        began_ns = self._now_ns()
        reason = self._why_not(launch) or self._weigh(launch)
        self.reasons[name] = reason or self.reasons.get(name)
        self._spent_s += (self._now_ns() - began_ns) / 1e9

    def _why_not(self, launch: Launch) -> str | None:
        if category(launch.name) == "communication":
            return notes.COLLECTIVE
        if self._interrupt.is_waiting:
            return notes.INTERRUPTED
        if self._spent_s > (most_s := MOST_S_WITH_A_PATTERN if self._pattern else MOST_S):
            return notes.OUT_OF_TIME.format(most_s=most_s, name=short_name(launch.name))
        is_capturing = streams.capture_check(self._driver, self._contexts(launch))
        if self._driver.is_capturing(launch.stream) or (is_capturing and is_capturing()):
            return notes.BESIDE_A_CAPTURE
        return None if self._gate.wait_for_the_others() else notes.NOT_ALONE

    def _contexts(self, launch: Launch) -> set[int]:
        return {launch.context, *map(int, pools.primary_contexts(self._driver).values())}

    def _weigh(self, launch: Launch) -> str | None:
        """Replays it if that is worthwhile. Returns what kept it from that."""
        began_ns = self._now_ns()
        for context in self._contexts(launch):
            self._driver.synchronise(context)
        self._spent_s -= (self._now_ns() - began_ns) / 1e9  # that was the code's own time
        self._times.update_if_due()  # which installs the trace's own hooks, inside ours
        self._start_hooks.install()
        self._times.update()
        if self._own_passes or not self._replays.has_room(launch.context):
            return self._count_own(launch)
        chooser = self._chooser
        if not chooser.needs_timing(launch) and not chooser.is_worthwhile(launch):
            return None
        self._interrupt.install()
        self._say(launch, "Timing")
        try:
            with _without_collections(), frees.shared().held() as is_alone:
                if not is_alone:
                    return notes.BESIDE_A_FREE
                self._driver.synchronise(launch.context)  # a pool gives freed memory back now
                with self._replays.rehearsal(launch) as rehearsal:
                    return self._rehearse(rehearsal)
        except NotRestoredError as error:
            self.damage = notes.NOT_RESTORED.format(name=short_name(launch.name), reason=error)
            raise
        finally:
            self._times.take_own(launch.name)

    def _count_own(self, launch: Launch) -> str:
        """Returns the reason that holds if the kernel is not launched often enough."""
        self._own_passes = self._own_passes or self._replays.passes(launch.context)
        self._own.queue(launch)
        if self._own.wants(launch):
            if (length_ms := self._own.longest_ms(launch)) > LONGEST_KERNEL_MS:
                self._own.give_up(launch)
                return _too_long(length_ms)
            self._interrupt.install()
            self._say(launch, "Counting")
            self._gate.lock.acquire()  # until `after`, so that the pass has no other kernel
            self._is_in_own_pass = True
            self._own.begin(launch)
        return notes.TOO_FULL.format(launches=FIRST_TIMED + self._own_passes)

    def add_own_readings(self) -> list[str]:
        """Once all launches are timed. Returns the notes that go with them."""
        readings, reasons = self._own.results()
        self.readings |= readings
        self.reasons |= reasons
        if not (names := list(dict.fromkeys(short_name(activity.name) for activity in readings))):
            return []
        return [notes.OWN_LAUNCHES.format(names=listed(names, 5), passes=self._own_passes)]

    def _rehearse(self, rehearsal: Rehearsal) -> str | None:
        launch = rehearsal.launch
        try:
            with self.lines.fetching_code(launch):
                rehearsal.run()
        except CudaError as error:
            if error.needs_restart:
                raise
            return notes.REFUSED.format(reason=error)
        if not (timed := self._times.take_own(launch.name)):
            return notes.UNTIMED
        activity, length_ns = timed
        if not self._chooser.is_worthwhile(launch, length_ns):
            return None
        self._chooser.pick(launch)
        if length_ns > LONGEST_KERNEL_MS * 1e6:
            return _too_long(length_ns / 1e6)
        if not (values := self._replays.count(rehearsal, partial(self._goes_on, launch))):
            return notes.INTERRUPTED if self._interrupt.is_waiting else notes.NOT_ALONE
        self.readings[activity] = values
        self._times.correct_next(activity, round(values[DURATION]))
        self._replays.sample(rehearsal, length_ns)
        return None

    def _goes_on(self, launch: Launch, number: int, passes: int) -> bool:
        self._say(launch, f"Replay {number} of {passes}:")
        return not self._interrupt.is_waiting

    def _say(self, launch: Launch, doing: str) -> None:
        if not self._said_ns or self._now_ns() - self._said_ns > _PROGRESS_EVERY_NS:
            self._said_ns = self._now_ns()
            self._progress.say(f"{doing} {short_name(launch.name)}")

    def close(self) -> None:
        """Waits for a replay on another thread."""
        with self._gate.lock:
            self._is_closed = True
            self._start_hooks.remove()
            self._gate.close()
            self._replays.close()


def _too_long(length_ms: float) -> str:
    return notes.TOO_LONG.format(time=format_time(length_ms), most=format_time(LONGEST_KERNEL_MS))


@contextmanager
def _without_collections() -> Iterator[None]:
    """A collection could free memory that is about to be put back."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
