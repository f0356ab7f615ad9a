"""The simulated CUPTI's range profiler, host API and checkpoints. The values are a real card's."""

import ctypes
import json
from functools import cache
from pathlib import Path

from tests.fakes.entry import Status
from tests.fakes.memory import LARGEST_FILL

RECORDED = Path(__file__).parents[1] / "recordings" / "counters.json"
PASSES, PASS_NS = 20, 1_000_000
DURATION = "gpu__time_duration.sum"
EXTRA = {"lts__t_bytes.sum": 4096.0}


@cache
def recorded():
    """For each kernel of benchmarks/flawed_kernels.cu, its `launch` and its `metrics`."""
    return json.loads(RECORDED.read_text())["kernels"]


def known_metrics():
    return recorded()["add_in_few_blocks"]["metrics"] | EXTRA


def names_at(address, count):
    return [name.decode() for name in (ctypes.c_char_p * count).from_address(address)]


class SimulatedCounters:
    """A kernel without a recording has the counters of one with too few blocks."""

    def __init__(self):
        self.replayed = []  # the names of the kernels, in order
        self.while_replaying = lambda: None
        self.holds_counters = False
        self.hosts = self._passes = 0
        self.saved = None  # the checkpoint
        self._ranges = None  # between start and stop
        self._stopped, self._texts = [], []

    def __getattr__(self, name):
        """Each of these calls takes a pointer to its parameters."""
        if not name.startswith("cupti") or not (function := getattr(self, f"_{name[5:]}", None)):
            raise AttributeError(name)

        def call(parameters):
            self.calls[name] += 1
            try:
                return (
                    self.failures.pop((name, self.calls[name]), 0) or function(parameters[0]) or 0
                )
            except Status as status:
                return status.args[0]

        return call

    def count(self, symbol, length_ns):
        """The driver is about to run this kernel."""
        if self._ranges is not None:
            own = recorded().get(symbol.decode(), {}).get("metrics", {})
            self._ranges.append(known_metrics() | own | {DURATION: length_ns})
            self.replayed += [symbol.decode()] if self._passes == 0 else []
            self.while_replaying()

    def _CheckpointSave(self, given):
        context = self.driver.objects[given.ctx]
        self.driver._break_captures(context)
        blocks = [b for b in self.driver.blocks.values() if b.nbytes < LARGEST_FILL]
        self.saved = [(block, block.data.copy()) for block in blocks]

    def _CheckpointRestore(self, given):
        for block, data in self.saved:
            if self.driver.blocks.get(block.address) is not block:  # as on an H200
                block.context.fault_ns = self.clock.ns
                raise Status(999)
            block.data[:] = data

    def _CheckpointFree(self, given):
        self.saved = None

    def _list(self, names):
        self._texts.append(array := (ctypes.c_char_p * len(names))(*map(str.encode, names)))
        return ctypes.addressof(array), len(names)

    def _ProfilerInitialize(self, given):
        if self.driver.initialised_in is None:
            raise Status(15)

    def _DeviceGetChipName(self, given):
        given.pChipName = b"GH100"

    def _ProfilerHostInitialize(self, given):
        self.hosts += 1
        given.pHostObject = 1

    def _ProfilerHostDeinitialize(self, given):
        self.hosts -= 1

    def _ProfilerHostGetBaseMetrics(self, given):
        names = {name.partition(".")[0] for name in known_metrics()} if not given.metricType else ()
        given.ppMetricNames, given.numMetrics = self._list(sorted(names))

    def _ProfilerHostGetSubMetrics(self, given):
        base = given.pMetricName.decode().partition(".")[0]
        suffixes = [n.removeprefix(base) for n in known_metrics() if n.startswith(f"{base}.")]
        given.ppSubMetrics, given.numOfSubmetrics = self._list(suffixes)

    def _ProfilerHostConfigAddMetrics(self, given):
        if set(names_at(given.ppMetricNames, given.numMetrics)) - known_metrics().keys():
            raise Status(17)

    def _ProfilerHostGetConfigImageSize(self, given):
        given.configImageSize = 64

    def _ProfilerHostGetNumOfPasses(self, given):
        given.numOfPasses = PASSES

    def _ProfilerHostEvaluateToGpuValues(self, given):
        values = (ctypes.c_double * given.numMetrics).from_address(given.pMetricValues)
        names = names_at(given.ppMetricNames, given.numMetrics)
        values[:] = [self._stopped[given.rangeIndex][name] for name in names]

    def _RangeProfilerEnable(self, given):
        if self.holds_counters:
            raise Status(26)
        self.holds_counters, given.pRangeProfilerObject = True, 1

    def _RangeProfilerGetCounterDataSize(self, given):
        given.counterDataSize = 64

    def _RangeProfilerStart(self, given):
        self._ranges = []

    def _RangeProfilerStop(self, given):
        self._stopped, self._ranges = self._ranges, None
        self._passes = (self._passes + 1) % PASSES
        self.clock.ns += PASS_NS
        given.isAllPassSubmitted = not self._passes

    def _RangeProfilerGetCounterDataInfo(self, given):
        given.numTotalRanges = len(self._stopped)

    def _RangeProfilerDisable(self, given):
        self.holds_counters, self._ranges, self._passes = False, None, 0

    def _succeed(self, given):
        pass

    _ProfilerHostGetConfigImage = _RangeProfilerCounterDataImageInitialize = _succeed
    _RangeProfilerSetConfig = _RangeProfilerDecodeData = _succeed
