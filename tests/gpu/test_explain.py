"""`explain` with real counters: known byte counts, the flawed kernels, and each framework."""

import json
import os
import signal
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest

import gpuprof
from benchmarks.flawed_kernels import COUNT, GRAM_SIDE, Pairs
from gpuprof.backend.cupti.rehearsal import Rehearsal
from gpuprof.explaining.replays import Replays
from gpuprof.records import schema
from gpuprof.records.timeline import launch_fields
from tests.conftest import ROOT
from tests.fakes.counters import RECORDED

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

THROUGH_SHARED = """
__global__ void copy(float4* x) {
    __shared__ float4 tile[256];
    x += blockIdx.x * 256 + threadIdx.x;
    unsigned to = __cvta_generic_to_shared(tile + threadIdx.x);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;"
                 :: "r"(to), "l"(x) : "memory");
    *x = tile[threadIdx.x];
}
"""
ADD_TO_EACH = """
__device__ float total;
__global__ void add(float* a, float* b, float* c, float* d, float* e, float* f) {
    *a += 1, *b += 1, *c += 1, *d += 1, *e += 1;
    *f = total += 1;
}
"""


def explained(function, **options):
    why = gpuprof.explain(function, **options)
    if any("for administrators" in note for note in why.notes):
        pytest.skip("needs the permission to read counters")
    assert why.kernels, why.notes
    assert why.kernels[0].bound, (why.notes, why.skipped)
    return why


@pytest.fixture
def pairs(gpu):
    return Pairs()


def test_each_flaw_is_found_first_and_not_in_its_twin(pairs, pytestconfig, monkeypatch):
    monkeypatch.setattr(Replays, "sample", lambda *_: None)  # source lines would double the time
    why = explained(lambda: [launch() for pair in pairs.values() for launch in pair], kernel="*")
    assert not why.skipped
    kernels = {kernel.short_name: kernel for kernel in why.kernels}
    if pytestconfig.getoption("record"):
        readings = {
            name: {"launch": launch_fields(kernel), "metrics": kernel.metrics}
            for name, kernel in sorted(kernels.items())
        }
        about = {"device": why.device, "card": schema.to_plain(why.card)}
        RECORDED.write_text(json.dumps({**about, "kernels": readings}) + "\n")
    found = {name: [f.kind for f in kernel.findings] for name, kernel in kernels.items()}
    for kind, pair in pairs.items():
        flawed, mended = (kernels[launch.func.__self__.name] for launch in pair)
        assert found[flawed.short_name][:1] == [kind], str((found, why.notes))
        assert kind not in found[mended.short_name], str(found)
        assert mended.total_ms < flawed.total_ms
    assert kernels["scale_by_rows"].dram_read_bytes == pytest.approx(4 * COUNT, rel=0.02)
    for name in ("gram_by_fma", "gram_by_mma"):
        assert kernels[name].flops == pytest.approx(2 * GRAM_SIDE**3, rel=0.01)


def test_twins_compute_the_same(pairs):
    for kind, pair in pairs.items():
        outputs = []
        for launch in pair:
            pairs.out.fill(0)
            launch()
            outputs.append(pairs.out.to_host()[: 1 << 21 : 7])
        assert outputs[0].all(), kind
        np.testing.assert_allclose(*outputs, rtol=1e-3, err_msg=kind)


@pytest.fixture
def every_kind_of_memory(gpu):
    """Plain, pooled, managed, pinned and virtual memory, and one more for a module's variable."""
    from cuda.bindings import driver as cuda

    def call(function, *arguments):
        status, *results = function(*arguments)
        assert not status
        return results[0] if results else None

    size, kind, access = 2 << 20, cuda.CUmemAllocationProp(), cuda.CUmemAccessDesc()
    kind.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    kind.location.type = access.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    access.flags = cuda.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
    virtual = call(cuda.cuMemAddressReserve, size, 0, 0, 0)
    call(cuda.cuMemMap, virtual, size, 0, call(cuda.cuMemCreate, size, kind, 0), 0)
    call(cuda.cuMemSetAccess, virtual, size, [access], 1)
    addresses = [
        call(cuda.cuMemAlloc, 4),
        call(cuda.cuMemAllocAsync, 4, 0),
        call(cuda.cuMemAllocManaged, 4, 1),
        call(cuda.cuMemHostAlloc, 4, 2),
        virtual,
        call(cuda.cuMemAlloc, 4),
    ]
    for address in addresses:
        call(cuda.cuMemsetD8, int(address), 0, 4)

    def read():
        gpu.wait()
        values = np.zeros(len(addresses), "f4")
        for i, address in enumerate(addresses):
            call(cuda.cuMemcpy, values[i:].ctypes.data, int(address), 4)
        return values.tolist()

    add = gpuprof.Kernel(ADD_TO_EACH, "add")
    return lambda: add.launch(1, 1, *map(int, addresses)), read


def test_an_update_happens_once_in_every_kind_of_memory(every_kind_of_memory):
    add, read = every_kind_of_memory
    assert explained(add).kernels[0].bound == "too-little-work"
    assert read() == [1] * 6


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


def test_instructions_are_counted_after_other_traces(pairs, torch):
    launch = pairs["no-tensor-cores"].flawed
    for profiler in (gpuprof.Profiler(), torch.profiler.profile(), gpuprof.Profiler()):
        with profiler:
            launch()
        assert explained(launch).kernels[0].flops == pytest.approx(2 * GRAM_SIDE**3, rel=0.01)


@pytest.fixture
def tensors(torch):
    x = torch.ones(1 << 28, device="cuda").mul_(1)
    a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    (a @ a).sum().backward()
    yield x, a
    torch.cuda.empty_cache()


def test_torchs_kernels_have_the_bytes_and_flops_of_their_shapes(tensors):
    x, a = tensors
    why = explained(lambda: (x.mul_(2), a @ a), metrics=["lts__t_bytes.sum"])
    doubling, product = sorted(why.kernels, key=lambda kernel: kernel.uses_tensor_cores)
    assert (x.min().item(), x.max().item()) == (2, 2)
    assert (doubling.bound, doubling.findings) == ("memory", ())
    assert doubling.dram_read_bytes == pytest.approx(x.nbytes, rel=0.02)
    assert doubling.dram_write_bytes == pytest.approx(x.nbytes, rel=0.05)
    assert doubling.metrics["lts__t_bytes.sum"] >= 2 * x.nbytes
    assert (product.bound, product.flops_dtype, product.findings) == ("compute", "bfloat16", ())
    assert product.flops == pytest.approx(2 * 4096**3, rel=0.02)


def test_a_backward_pass_on_torchs_own_thread_adds_its_gradient_once(tensors):
    _, a = tensors
    before = a.grad.clone()
    explained(lambda: (a @ a).sum().backward())
    assert a.grad.equal(2 * before)


def test_an_interrupt_leaves_cuda_and_later_profiles_working(tensors, monkeypatch):
    x, _ = tensors
    count = Replays.count

    def interrupted(*arguments):
        threading.Timer(0.03, os.kill, (os.getpid(), signal.SIGINT)).start()
        return count(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Replays, "count", interrupted)
        with pytest.raises(KeyboardInterrupt):
            gpuprof.explain(lambda: x.mul_(2))
    with gpuprof.Profiler(lines=False) as profiler:
        x.mul_(2)
    assert profiler.result.kernels[0].calls == 1
    explained(lambda: x.mul_(2))
    assert (x.min().item(), x.max().item()) == (8, 8)


def free_beside_replays(gpu):
    import cupy
    import torch
    from cuda.bindings import driver as cuda

    x, run = torch.zeros(1 << 24, device="cuda").add_(0), Rehearsal.run
    context = cuda.cuCtxGetCurrent()[1]

    def free_meanwhile(free):
        thread = threading.Thread(target=lambda: (cuda.cuCtxSetCurrent(context), free()))
        waited = []

        def start_and_run(rehearsal):
            if not waited:
                thread.start()
                thread.join(0.2)
                waited.append(thread.is_alive())
            run(rehearsal)

        with mock.patch.object(Rehearsal, "run", start_and_run):
            explained(lambda: (x.add_(1), thread.join()))
        assert waited == [True], free

    plain, pinned = cuda.cuMemAlloc(1 << 26)[1], cuda.cuMemHostAlloc(1 << 22, 2)[1]
    free_meanwhile(lambda: cuda.cuMemFree(plain))
    free_meanwhile(lambda: cuda.cuMemFreeHost(pinned))
    cupy.empty(1 << 24)
    free_meanwhile(cupy.get_default_memory_pool().free_all_blocks)
    for is_expandable in (False, True):
        torch.cuda.memory._set_allocator_settings(f"expandable_segments:{is_expandable}")
        torch.empty(1 << 26, device="cuda")
        free_meanwhile(torch.cuda.empty_cache)
    assert (x.min().item(), x.max().item()) == (5, 5)


def test_other_threads_frees_wait_for_the_replays(tensors, in_new_process):
    pytest.importorskip("cupy")
    explained(lambda: tensors[0].mul_(1))  # which skips where counters are forbidden
    in_new_process(free_beside_replays)


def test_explanations_give_their_memory_back(pairs, torch):
    free_bytes = []
    for _ in range(3):
        assert explained(pairs["uncoalesced"].flawed).kernels[0].lines
        free_bytes.append(torch.cuda.mem_get_info()[0])
    assert free_bytes[2] == pytest.approx(free_bytes[0], abs=4 << 20)


def test_the_magics_flags_and_the_command_line(pairs, shell, run, tmp_path):
    explained(pairs["float64"].mended)
    shell.push({"both": pairs["uncoalesced"], "other": pairs["float64"].flawed})
    flags = "-v before --kernel columns --metrics lts__t_bytes.sum --label 'by columns'"
    result = run(f"%%cudaexplain {flags}\nother()\nboth.flawed()\n6 * 7")
    (kernel,) = (before := shell.user_ns["before"]).kernels
    assert (result.result, kernel.short_name) == (42, "scale_by_columns")
    assert kernel.metrics["lts__t_bytes.sum"] >= 8 * COUNT
    assert "Uncoalesced" in result.text
    (plain,) = run("%cudaexplain -oq --no-counters both.mended()").result.kernels
    assert (plain.bound, plain.occupancy) == (None, 1)
    before.save(a := tmp_path / "before.gpuprof")
    run("%cudaexplain -oq both.mended()").result.save(b := tmp_path / "after.gpuprof")
    for words, expected in ((["report", a], "Uncoalesced"), (["compare", a, b], "faster")):
        command = [sys.executable, "-m", "gpuprof", *words]
        assert expected in subprocess.check_output(command, cwd=ROOT, text=True)


@pytest.fixture
def triton_add(torch):
    from tests.gpu.triton_kernels import add_one

    x = torch.zeros(1 << 24, device="cuda")
    add_one[(len(x) // 1024,)](x, 1024)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.cos()
    return x, lambda: add_one[(len(x) // 1024,)](x, 1024), graph


def test_loads_straight_into_shared_memory_are_not_taken_for_waste(gpu):
    if gpuprof.current_device().compute_capability < (8, 0):
        pytest.skip("needs cp.async")
    copy, x = gpuprof.Kernel(THROUGH_SHARED, "copy"), gpuprof.empty(1 << 24).fill(0)
    (kernel,) = explained(lambda: copy.launch(1 << 14, 256, x)).kernels
    assert (kernel.sector_use, kernel.findings) == (pytest.approx(1, abs=0.05), ())


def test_tritons_kernel_is_counted_and_a_graphs_is_skipped(triton_add):
    x, add, graph = triton_add
    why = gpuprof.explain(lambda: (add(), graph.replay()))
    (counted,) = (kernel for kernel in why.kernels if kernel.bound)
    assert (counted.name, x.max().item()) == ("add_one", 2)
    assert counted.dram_read_bytes == pytest.approx(x.nbytes, rel=0.02)
    assert [("cos" in each.name, "graph" in each.reason) for each in why.skipped] == [(True, True)]


@pytest.fixture
def cupy_and_jax(gpu):
    cupy, jax = pytest.importorskip("cupy"), pytest.importorskip("jax")
    ours, theirs = cupy.zeros(1 << 24), jax.numpy.ones(1 << 25)
    ours += 0
    double = jax.jit(lambda x: 2 * x, donate_argnums=0)
    return ours, [double(theirs).block_until_ready()], double


def test_cupys_and_jaxs_kernels_are_counted(cupy_and_jax):
    ours, theirs, double = cupy_and_jax
    why = explained(lambda: (ours.__iadd__(1), theirs.append(double(theirs.pop()))))
    read = [kernel.dram_read_bytes for kernel in why.kernels]
    assert read == pytest.approx([ours.nbytes] * 2, rel=0.02)
    assert (float(ours[0]), float(np.asarray(theirs[0])[0])) == (1, 4)


@pytest.fixture
def full_card(gpu, monkeypatch):
    monkeypatch.setattr(Replays, "has_room", lambda *_: False)


def test_on_a_full_card_each_own_launch_runs_once(every_kind_of_memory, full_card):
    add, read = every_kind_of_memory
    (kernel,) = explained(lambda: [add() for _ in range(40)]).kernels
    assert (kernel.calls, read()) == (40, [40] * 6)


def test_on_a_full_card_own_launches_give_the_bytes_and_flops(tensors, full_card):
    x, a = tensors
    why = explained(lambda: [(x.add_(1), a @ a, None)[2] for _ in range(70)])
    adding, product = sorted(why.kernels, key=lambda kernel: kernel.uses_tensor_cores)
    assert (x.min().item(), x.max().item(), adding.calls, product.calls) == (71, 71, 70, 70)
    assert (adding.bound, product.bound) == ("memory", "compute")
    assert adding.dram_read_bytes == pytest.approx(x.nbytes, rel=0.02)
    assert adding.sector_use == pytest.approx(1, abs=0.05)
    assert product.flops == pytest.approx(2 * 4096**3, rel=0.02)
