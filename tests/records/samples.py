"""Made-up records, for the tests of saving and drawing."""

from gpuprof.records import Checkpoint, DeviceTiming, MemoryChange, Section, Spread, Timing

HOSTILE = '<img src=x onerror="window.hacked=1"> $a_1$ \x1b[31m\n&amp;'


def figures(gpu_ms, host_ms, calls=1):
    def spread(ms):
        return Spread(first_ms=ms / calls, median_ms=ms / calls, longest_ms=ms / calls)

    return {
        "calls": calls,
        "gpu_calls": calls,
        "gpu_ms": gpu_ms,
        "host_ms": host_ms,
        "gpu_spread": spread(gpu_ms),
        "host_spread": spread(host_ms),
    }


def timing(name="step", **changes):
    memory = MemoryChange(before_bytes=1 << 30, after_bytes=3 << 29)
    inner = Section(name="forward", **figures(30.0, 1.0, 4))
    fields = {
        "label": name,
        "gpu_ms": 100.0,
        "host_ms": 10.0,
        "wall_ms": 100.5,
        "checkpoints": (Checkpoint(tag=name, **figures(25.0, 4.0)),),
        "sections": (Section(name=name, children=(inner,), **figures(80.0, 6.0, 4)),),
        "memory": memory,
        "devices": (DeviceTiming(index=0, label="Simulated H100", gpu_ms=100.0, memory=memory),),
    }
    return Timing(**fields | changes)
