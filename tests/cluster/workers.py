"""A real local cluster, and what the tests have its workers do."""

import os
import threading
import time
from contextlib import contextmanager

import psutil
from distributed import Client, LocalCluster, get_worker

import gpuprof
from tests.fakes.driver import Card
from tests.fakes.gpu import SimulatedGpu

MIB = 1 << 20
gpu = None  # in a worker, its machine


@contextmanager
def local_client(count=2, processes=True):
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    # Its health pages are served even with no dashboard, by default on a fixed port.
    options |= {"protocol": "tcp", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        LocalCluster(n_workers=count, processes=processes, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def task(client, worker, function, *arguments, key=None):
    """Runs on the worker's one pool thread, where its context is current. Gives the future."""
    future = client.submit(function, *arguments, workers=[worker], key=key, pure=False)
    until(future.done)
    if future.status == "error":
        future.result()
    return future


def until(holds, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := holds()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return value


def kill(client, worker):
    """Its nanny starts another under the same name."""
    address = task(client, worker, lambda: get_worker().address).result()
    process = psutil.Process(task(client, worker, os.getpid).result())
    process.kill()
    until(lambda: address not in client.nthreads())


def simulate(cards):
    global gpu
    gpu = SimulatedGpu(cards)
    gpu.api.cuInit(0)  # which makes no context, and spares the slow probe in another process


def card(number, **fields):
    return Card(uuid=f"{number:08}-0000-0000-0000-000000000000", **fields)


def use_real_gpu():
    from tests.gpu.real import RealGpu

    global gpu
    gpu = RealGpu()


def start():
    gpu.start()


def spin(ms):
    gpu.spin(ms)
    gpu.wait()


def array(nbytes):
    return gpuprof.empty(nbytes, "uint8", tag="block")


def has_context():
    from gpuprof.backend.system import system

    driver = system().driver
    return any(driver.primary_context(i) is not None for i in range(driver.device_count() or 0))


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("gpuprof")]


def is_quiet(client):
    return not our_threads() and not any(client.run(our_threads).values())
