"""Memory and readings on a real card, held to the frameworks' own counts and to nvidia-smi."""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import gpuprof
from gpuprof.hardware.monitor import monitor
from gpuprof.timing.pool_peaks import PoolPeaks
from tests.fakes.nvml import RECORDING
from tests.gpu.test_framework_arrays import cupy, jax, torch  # noqa: F401
from tests.kernels import execute, notebook, text

MIB, GIB = 1 << 20, 1 << 30
ROOT = Path(__file__).parents[2]
LOAD = "import gpuprof, torch\n%load_ext gpuprof\nGIB = 1 << 30\n"
LOAD += "def gib(n): return torch.empty(int(n * GIB), dtype=torch.uint8, device='cuda')\n"


def nvidia_smi(*fields):
    query = f"--query-gpu={','.join(fields)}"
    command = [
        "nvidia-smi",
        query,
        "--format=csv,noheader,nounits",
        "-i",
        gpuprof.devices()[0].uuid,
    ]
    return [float(value) for value in subprocess.check_output(command, text=True).split(",")]


def outputs(*cells):
    book = execute(notebook(*cells), ROOT, allow_errors=True)
    errors = [" ".join(output.get("evalue", "") for output in cell.outputs) for cell in book.cells]
    return [" ".join(f"{text(c)} {e}".split()) for c, e in zip(book.cells, errors, strict=True)]


def holders(**names):
    return {(h.name, h.detail.partition(",")[0]): h for h in gpuprof.memory(names=names).holders}


def test_parts_are_the_frameworks_counts_and_add_up_to_nvidia_smis(torch, cupy, jax):
    torch.ones(1, device="cuda"), cupy.ones(1), jax.numpy.ones(1).block_until_ready()
    before = {part.name: part.nbytes for part in gpuprof.memory(names={}, device=0).parts}
    kept = [torch.ones(1 << 26, device="cuda"), cupy.ones(1 << 25), jax.numpy.ones(1 << 26)]
    kept.append(gpuprof.empty(1 << 26, tag="ours"))
    torch.ones(1 << 27, device="cuda"), cupy.ones(1 << 26), kept[2].block_until_ready()
    hold = "import gpuprof; x = gpuprof.empty(1 << 28); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=ROOT, **pipes) as other:
        other.stdout.readline()
        report = gpuprof.memory(names={"kept": kept}, device=0)
        total, free = nvidia_smi("memory.total", "memory.free")
        other.communicate(b"\n")
    parts, pool = {part.name: part.nbytes for part in report.parts}, cupy.get_default_memory_pool()
    assert parts["torch in use"] == torch.cuda.memory_allocated()
    assert parts["torch cached"] == torch.cuda.memory_reserved() - parts["torch in use"]
    assert (parts["CuPy in use"], parts["CuPy cached"]) == (pool.used_bytes(), pool.free_bytes())
    assert parts["JAX in use"] == jax.devices()[0].memory_stats()["bytes_in_use"]
    assert GIB < parts["other processes"] < 2 * GIB
    assert 100 * MIB < parts["rest of this process"] < before["rest of this process"] + 128 * MIB
    assert (
        sum(parts.values()) == report.used_bytes == pytest.approx((total - free) * MIB, abs=2 * MIB)
    )
    sizes = {holder.name: holder.nbytes for holder in report.holders}
    assert [sizes[f"kept[{i}]"] for i in range(4)] == [256 * MIB] * 4


def test_a_model_its_gradients_and_its_optimisers_state_are_told_apart(torch):
    layers = [torch.nn.Linear(1024, 1024) for _ in range(20)]
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(1024, affine=False)).cuda()
    optimiser, size = torch.optim.Adam(model.parameters()), 20 * 1025 * 1024 * 4
    model(torch.ones(2, 1024, device="cuda")).sum().backward()
    optimiser.step()
    model[3].cache = torch.ones(MIB, device="cuda")
    found = holders(optimiser=optimiser, model=model)
    assert found["model", "parameters"].nbytes == found["model", "gradients"].nbytes == size
    assert found["optimiser.state", "optimiser's state"].nbytes == 2 * size
    assert found["model", "buffers"].nbytes == 2 * 4096 + 8
    assert found["model[3].cache", "1048576 float32"].nbytes == 4 * MIB
    assert found["model", "parameters"].also == ("optimiser",)


def test_views_across_frameworks_count_once_and_subclasses_are_not_run(torch, cupy):
    class Trap(torch.Tensor):
        @classmethod
        def __torch_function__(cls, *arguments, **options):
            raise AssertionError

    x, numba = torch.ones(4, MIB, device="cuda"), pytest.importorskip("numba.cuda")
    names = {"x": x, "row": x[1], "lent": cupy.from_dlpack(x[2:]), "trap": x.as_subclass(Trap)}
    names |= {"theirs": numba.device_array(MIB, "u1"), "sparse": x[0].to_sparse()}
    named = [h for h in holders(**names).values() if h.kind == "variable"]
    assert {h.name: h.nbytes // MIB for h in named} == {"x": 16, "sparse": 12, "theirs": 1}
    assert set(named[0].also) == {"row", "lent", "trap"}


def test_torchs_shortages_are_explained_and_released():
    fill = "free = torch.cuda.mem_get_info()[0] / GIB\n"
    generate = "def generate():\n    cache = gib(free - 2)\n    return gib(4)\ngenerate()"
    split = "gib(free - 2)\nbits = [gib(0.5) for _ in range(int(2 * free - 8))][::2]\ngib(8)"
    graph = """del bits; torch.cuda.empty_cache()
w, losses = torch.ones(1 << 28, device="cuda", requires_grad=True), []
while True: losses.append(w.exp().sum())"""
    peak = "%%cudatime --peak\ny = gib(3)[:1].clone()"
    cells = generate, "%gpumem --release", split, "%gpumem --release -q", graph
    shown = outputs(LOAD + fill, *cells, "del losses, w\n%gpumem --release -q", peak)
    assert "4 GiB was asked for" in shown[1]
    assert "last traceback, generate(): cache" in shown[1]
    assert float(shown[2].partition(" GiB came back")[0]) > 20
    assert "Fragmentation: torch has" in shown[3]
    assert "A kept autograd graph: losses" in shown[5]
    assert "Fragmentation" not in shown[1] + shown[5]
    assert "torch: +512 B in use, peak 3 GiB (exact)" in shown[7]


def test_jaxs_preallocation_and_each_frameworks_error_are_recognised():
    start = "import os\nos.environ['XLA_PYTHON_CLIENT_PREALLOCATE'] = 'true'\n"
    start += "import cupy, jax.numpy as jnp, numba.cuda\nx = jnp.ones(4)\n"
    start += "half = gpuprof.devices()[0].total_bytes // 2"
    cells = ["gib(half / GIB)", "cupy.empty(half, 'u1')", "numba.cuda.device_array(half, 'u1')"]
    cells += ["jnp.zeros((1024, half * 17 // 10240), 'u1').block_until_ready()"]
    _, *others, own = outputs(LOAD + start, *cells)
    for shown in others:
        assert "JAX preallocated" in shown
    assert "GiB was asked for" in others[0]
    assert "GiB was asked for" in others[1]
    assert "GiB was asked for" in own
    assert "JAX keeps to" in own


def watch_through_a_capture(gpu):
    import cupy
    import torch

    x, watch, _ = torch.zeros(4, device="cuda"), PoolPeaks(), cupy.ones(4)
    with gpuprof.Dashboard():
        watch.start(sample=True)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            x.add_(1)
            time.sleep(1.2)
            gpuprof.memory()
        names = {change.name for change in watch.stop()}
    graph.replay()
    assert (x.tolist(), names) == ([1] * 4, {"torch", "CuPy"})


def test_watching_the_pools_and_the_card_leaves_a_graph_capture_whole(torch, cupy, in_new_process):
    # Away from JAX, one of whose own threads now and then destroys any long capture.
    in_new_process(watch_through_a_capture)


def look_without_a_trace(gpu):
    import cupy  # noqa: F401
    import jax  # noqa: F401
    import torch  # noqa: F401

    (before,) = nvidia_smi("memory.used")
    with gpuprof.Dashboard() as dashboard:
        gpuprof.memory(release=True)
        time.sleep(1)
        assert nvidia_smi("memory.used") == [pytest.approx(before, abs=16)]
        missing = dashboard.live._readings[0].reasons
        assert all(column.startswith("nvlink") for column in missing), missing  # many have none
    assert int(gpu.api.cuDeviceGetCount()[0]) == 3  # not initialised


def test_looking_starts_neither_cuda_nor_a_framework(torch, in_new_process):
    in_new_process(look_without_a_trace)


def test_readings_are_nvidia_smis(gpu):
    gpu.spin(2500)
    time.sleep(1.5)
    arrived, readings = threading.Event(), []

    def listener(cards):
        readings.append(cards[0]), arrived.set()

    monitor().listen(listener)
    arrived.wait(10)
    monitor().leave(listener)
    fields = {"utilisation_percent": "utilization.gpu", "power_w": "power.draw"}
    fields |= {"temperature_c": "temperature.gpu", "clock_mhz": "clocks.sm"}
    fields |= {"memory_clock_mhz": "clocks.mem"}
    *theirs, limit = nvidia_smi(*fields.values(), "enforced.power.limit")
    assert [readings[0].column(name)[0] for name in fields] == pytest.approx(theirs, rel=0.15)
    assert readings[0].limits["power_w"] == limit
    gpu.wait()


def test_the_recording_of_readings_is_renewed(request, gpu, torch):
    """Five seconds idle, twelve of matrix products, four idle, ten of allocating, five idle."""
    if not request.config.getoption("--record"):
        pytest.skip("runs with --record")
    nvml, samples, device = gpu.nvml, [], gpuprof.devices()[0]
    nvml.nvmlInit()
    card, x = (
        nvml.nvmlDeviceGetHandleByUUID(device.uuid),
        torch.randn(8192, 8192, device="cuda").half(),
    )
    torch.cuda.empty_cache()
    began, kept = time.perf_counter(), []
    while (now := time.perf_counter() - began) < 36:
        if now >= len(samples) / 2:
            memory = nvml.nvmlDeviceGetMemoryInfo(card)
            clocks = [nvml.nvmlDeviceGetClockInfo, nvml.nvmlDeviceGetMaxClockInfo]
            links = nvml.nvmlDeviceGetFieldValues(card, [(138, 2**32 - 1), (139, 2**32 - 1)])
            samples.append(
                {
                    "gpu": nvml.nvmlDeviceGetUtilizationRates(card).gpu,
                    "memory": memory.total - memory.free,
                    "power": nvml.nvmlDeviceGetPowerUsage(card),
                    "power_limit": nvml.nvmlDeviceGetEnforcedPowerLimit(card),
                    "temperature": nvml.nvmlDeviceGetTemperature(card, 0),
                    "clocks": [clocks[0](card, 1), clocks[0](card, 2)],
                    "max_clocks": [clocks[1](card, 1), clocks[1](card, 2)],
                    "throttle": nvml.nvmlDeviceGetCurrentClocksEventReasons(card),
                    "pcie_kib": [nvml.nvmlDeviceGetPcieThroughput(card, way) for way in (0, 1)],
                    "nvlink_kib": None if links[0].nvmlReturn else [x.value.ullVal for x in links],
                }
            )
            if 21 < now < 31:
                kept.append(torch.ones(memory.total // 128, device="cuda"))
        if 5 < now < 17:
            (x @ x @ x)[0, 0].item()
        else:
            kept[-1].add_(1)[0].item() if 21 < now < 31 and kept else None
            time.sleep(0.002)
    assert max(sample["gpu"] for sample in samples) > 90
    recording = {"name": device.name, "total": memory.total, "interval_s": 0.5, "samples": samples}
    RECORDING.write_text(json.dumps(recording).replace('{"gpu"', '\n{"gpu"') + "\n")
    kept.clear()
    torch.cuda.empty_cache()
