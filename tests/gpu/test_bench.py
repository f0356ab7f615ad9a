"""Benchmarks of real frameworks."""

import time

from gpuprof import bench
from tests.gpu.test_framework_arrays import jax, torch  # noqa: F401


def test_data_that_fits_in_l2_is_read_faster_when_warm(torch):
    x = torch.ones(2 << 20, device="cuda")
    y = torch.empty_like(x)
    cold, warm = (bench(lambda: torch.neg(x, out=y), cache=cache) for cache in ("cold", "warm"))
    assert warm.median_ms < 0.9 * cold.median_ms, (cold, warm)


def test_a_large_copy_comes_near_the_cards_peak(torch):
    x = torch.ones(1 << 28, device="cuda")
    result = bench(lambda: x + 1, nbytes=2 * x.nbytes)
    assert 0.7 < result.peak_share < 1, result


def test_jax_is_timed_whole_with_no_block_until_ready(jax):
    x, square = jax.numpy.ones((8192, 8192)), jax.jit(lambda x: x @ x)
    result, times_ms = bench(lambda: square(x)), []
    for _ in range(20):
        began = time.perf_counter()
        square(x).block_until_ready()
        times_ms.append((time.perf_counter() - began) * 1e3)
    assert 0.6 * min(times_ms) < result.median_ms < 1.2 * min(times_ms), (result, times_ms)


def test_the_hosts_time_is_that_of_a_call_in_a_loop(torch):
    x = torch.ones(1024, device="cuda")
    result, began = bench(lambda: x.add_(1)), time.perf_counter()
    for _ in range(1000):
        x.add_(1)
    assert 0.5 < result.host_ms / (time.perf_counter() - began) < 2, result
