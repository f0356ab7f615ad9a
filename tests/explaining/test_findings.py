"""Findings and verdicts, from a real card's counters for benchmarks/flawed_kernels.cu."""

import math
from dataclasses import replace

import pytest

from gpuprof.explaining import findings, metrics
from gpuprof.explaining.views import figures
from tests.explaining.recorded import CARD, judged

# The flawed kernel and its bound, and then the twin and its bound.
PAIRS = {
    "uncoalesced": ("scale_by_columns", "memory", "scale_by_rows", "memory"),
    "bank-conflicts": ("transpose_unpadded", "memory", "transpose_padded", "memory"),
    "spills": ("mix_in_few_registers", "memory", "mix_in_registers", "compute"),
    "low-occupancy": ("add_with_idle_shared", "latency", "add_without_shared", "memory"),
    "tail-wave": ("iterate_with_tail", None, "iterate_evenly", "compute"),  # on the threshold
    "small-grid": ("add_in_few_blocks", "too-little-work", "add_in_many_blocks", "memory"),
    "divergence": ("branch_by_thread", "compute", "branch_by_warp", "compute"),
    "float64": ("damp_in_double", "compute", "damp_in_float", "compute"),
    "no-tensor-cores": ("gram_by_fma", "memory", "gram_by_mma", "memory"),
}


def kinds(kernel):
    return [finding.kind for finding in kernel.findings]


def uncounted_in_software(values):
    return {name: 0.0 if "_sass_" in name else value for name, value in values.items()}


@pytest.mark.parametrize("kind", PAIRS)
def test_a_flawed_kernel_gets_its_finding_and_its_twin_none(kind):
    flawed_name, flawed_bound, mended_name, mended_bound = PAIRS[kind]
    flawed, mended = judged(flawed_name), judged(mended_name)
    assert (kinds(flawed), kinds(mended)) == ([kind], [])
    assert (flawed.bound, mended.bound) == (flawed_bound or flawed.bound, mended_bound)
    gain = flawed.duration_ms / mended.duration_ms
    assert gain <= flawed.most_speedup
    assert 0.9 * gain <= flawed.findings[0].speedup <= 2.5 * gain


@pytest.mark.parametrize("kind", PAIRS)
def test_without_counters_only_the_launchs_flaws_are_found(kind):
    flawed, mended = (judged(name, lambda _: None) for name in PAIRS[kind][::2])
    launch_tells = kind in ("low-occupancy", "tail-wave", "small-grid", "spills")
    assert (kind in kinds(flawed)) == launch_tells
    assert kind not in kinds(mended)
    assert (flawed.bound, flawed.most_speedup) == (None, None)
    assert flawed.verdict.startswith("Without counters")


def test_without_counters_a_little_local_memory_is_not_suspected():
    kernel = replace(judged("mix_in_few_registers", lambda _: None), local_bytes=16)
    assert not findings.judge(kernel, CARD)


@pytest.mark.parametrize("name", ["damp_in_double", "transpose_unpadded"])
def test_only_a_kernel_with_shared_memory_is_said_to_wait_for_it(name):
    words = " ".join(row.name for row in figures._stalls(judged(name)))
    assert ("shared" in words, "special" in words) == (name[0] == "t", name[0] == "d")


def test_the_figures_are_those_of_the_kernels_source():
    rows, columns = judged("scale_by_rows"), judged("scale_by_columns")
    assert (rows.flops, rows.flops_dtype) == (8192**2, "float32")
    assert rows.dram_read_bytes == pytest.approx(4 * 8192**2, rel=0.02)
    assert (rows.load_sectors_per_request, columns.load_sectors_per_request) == (4, 32)
    assert (rows.sector_use, columns.sector_use) == pytest.approx((1, 1 / 8), abs=0.01)
    assert judged("branch_by_thread").divergence == pytest.approx(3 / 4, abs=0.02)
    assert judged("add_in_few_blocks").active_share == pytest.approx(8 / 132, abs=0.005)
    assert judged("transpose_padded").flops == 0
    assert sum(rows.stalls.values()) == pytest.approx(1)
    assert next(iter(rows.stalls)) == "long_scoreboard"


def test_instructions_that_only_load_constants_are_neither_flops_nor_tensor_work():
    plain, tensor = judged("gram_by_fma"), judged("gram_by_mma")
    assert plain.flops == tensor.flops == 2 * 2048**3
    assert (plain.flops_dtype, plain.uses_tensor_cores, plain.tensor_share) == ("float32", False, 0)
    assert (tensor.flops_dtype, tensor.uses_tensor_cores) == ("float16", True)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("scale_by_rows", "Bound by memory (DRAM), at "),
        ("scale_by_columns", "Bound by memory (the L2 cache), at "),
        ("transpose_unpadded", "Bound by memory (the L1 cache and shared memory), at "),
        ("add_with_idle_shared", "Bound by latency (its warps wait for global memory), at "),
        ("add_in_few_blocks", "Bound by too little work (only 8 blocks), at "),
    ],
)
def test_the_verdict_names_the_cause(name, start):
    assert judged(name).verdict.startswith(start)


@pytest.mark.parametrize("kind", ["uncoalesced", "float64"])
def test_counters_that_cupti_did_not_count_are_none_and_the_flaw_is_still_found(kind):
    flawed, mended = (judged(name, uncounted_in_software) for name in PAIRS[kind][::2])
    assert (flawed.flops, flawed.sector_use) == (None, None)
    assert (kind in kinds(flawed), kinds(mended)) == (True, [])


def test_a_counter_without_a_number_is_none():
    kernel = judged("scale_by_rows", lambda values: values | {metrics.L1_HITS: math.nan})
    assert (kernel.l1_hit_rate, metrics.L1_HITS in kernel.metrics) == (None, False)


def test_a_matrix_products_low_occupancy_is_no_flaw():
    assert not judged("add_with_idle_shared", called="sm90_xmma_gemm").findings


def test_a_busy_unit_rules_out_gains_only_for_the_same_work():
    kernel = judged("scale_by_rows", lambda values: values | {metrics.COMPUTE: 95})
    assert kernel.verdict.endswith("; the same work could take at most a tenth less time.")


@pytest.mark.parametrize(("path", "dtype"), [("fp4_dst_fp32", "float4"), ("int4", "int4")])
def test_a_product_in_four_bits_is_tensor_work(path, dtype):
    counted = {f"sm__ops_path_tensor_src_{path}.sum": 1e12, metrics.TENSOR: 80}
    kernel = judged("gram_by_fma", lambda values: values | counted)
    assert (kernel.flops_dtype, kernel.tensor_share) == (dtype, 0.8)
    assert "no-tensor-cores" not in kinds(kernel)


@pytest.mark.parametrize(("name", "shown"), [("scale_by_rows", False), ("transpose_padded", True)])
def test_bank_conflicts_are_shown_only_with_shared_memory(name, shown):
    rows = figures.groups(judged(name))["Accesses"]
    assert ("bank conflicts" in [row.name for row in rows]) == shown
