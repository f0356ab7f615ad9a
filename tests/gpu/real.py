"""The user's side of a real GPU. `tests/fakes/gpu.py` has the same methods."""

import time
from contextlib import contextmanager
from types import SimpleNamespace

from gpuprof.backend.system import Libraries, install
from notebooks.spin import PTX, Spinner, call


class DriverOf124:
    """The real driver, passing for one that predates context events."""

    CUDA_VERSION = 12040

    def __init__(self, api):
        self._api = api

    def __getattr__(self, name):
        return getattr(self._api, name)

    def cuDriverGetVersion(self):
        return 0, 12040

    def cuCtxRecordEvent(self, context, event):
        raise RuntimeError('Function "cuCtxRecordEvent" not found')


class RealGpu:
    def __init__(self):
        self.api = Libraries().load_driver()
        self.nvml = Libraries().load_nvml()
        install(Libraries())

    def start(self, device=0):
        self.spin = Spinner(device)
        return self

    def create_context(self):
        call("cuInit", 0)
        context = call("cuCtxCreate", *[None] * (self.api.CUDA_VERSION >= 13000), 0, 0)
        self.spin = Spinner(context=context)

    def stream(self):
        return int(self.spin.stream())

    def sleep(self, ms):
        end = self.now_ms() + ms
        while self.now_ms() < end:
            pass

    def now_ms(self):
        return time.perf_counter() * 1e3

    def wait(self):
        self.spin.wait()

    def allocate(self, nbytes):
        call("cuMemAlloc", nbytes)

    def free_bytes(self):
        return call("cuMemGetInfo")

    def write_out_of_bounds(self):
        # The spinner's warm-up, of length 0, must not fault.
        store = b"setp.ne.u64 %early, %length, 0; @%early st.global.u64 [%length], %passed; ret;"
        Spinner(ptx=PTX.replace(b"ret;", store))(1)

    def reset(self):
        call("cuDevicePrimaryCtxReset", 0)

    def destroy_context(self):
        call("cuCtxDestroy", call("cuCtxGetCurrent"))

    @contextmanager
    def capture(self, stream):
        graph = SimpleNamespace()
        call("cuStreamBeginCapture", stream, self.api.CUstreamCaptureMode(0))
        try:
            yield graph
        finally:
            status, captured = self.api.cuStreamEndCapture(stream)
        graph.valid = not status
        if graph.valid:
            executable = call("cuGraphInstantiate", captured, 0)
            graph.replay = lambda: call("cuGraphLaunch", executable, stream)

    def lose_context_events(self):
        install(Libraries(load_driver=lambda: DriverOf124(self.api)))
