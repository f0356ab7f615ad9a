"""Memory that goes back to CUDA when the last reference to it is dropped."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpuprof.backend import memory
from gpuprof.errors import CudaError
from gpuprof.toolbox.context import Context

AREAS = ("device", "pinned", "mapped")
OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


class Use(NamedTuple):
    context: Context
    tag: str
    nbytes: int


_uses: dict[int, Use] = {}


class Allocation:
    """Arrays, their exports and calls under way each hold it, so none is left dangling."""

    def __init__(
        self,
        context: Context,
        area: str,
        tag: str,
        row_bytes: int,
        rows: int = 1,
        pitched: bool = False,
    ) -> None:
        driver, on_host = context.driver, area != "device"
        alignment = context.device.texture_alignment_bytes if pitched else 1
        self.pitch = -(-row_bytes // alignment) * alignment
        # CUDA refuses 0 bytes, and an empty array is simpler with an address like any other.
        nbytes = max(self.pitch * rows, 1)
        with context.entered(), explaining_shortage(context, nbytes, on_host):
            if on_host:
                self.address = memory.allocate_host(driver, nbytes)
            elif pitched and row_bytes and rows:
                self.address, self.pitch = memory.allocate_pitched(driver, row_bytes, rows)
            else:
                self.address = memory.allocate(driver, nbytes)
        context.release_with(self, memory.free, driver, self.address, on_host)
        self.nbytes = self.pitch * rows
        if not on_host:
            enlist(self, Use(context, tag, self.nbytes))


def enlist(owner: object, use: Use) -> None:
    """Count some device memory as ours for as long as `owner` lives."""
    _uses[id(owner)] = use
    weakref.finalize(owner, _uses.pop, id(owner))


def uses() -> list[Use]:
    listed = list(_uses.values())
    alive = {context for context in {use.context for use in listed} if context.is_alive()}
    return [use for use in listed if use.context in alive]


@contextmanager
def explaining_shortage(context: Context, nbytes: int, on_host: bool = False) -> Iterator[None]:
    host_bytes = _host_bytes("SC_PHYS_PAGES") if on_host else None
    try:
        # Pinning more than there is can bring the machine down before it fails.
        if nbytes > (host_bytes or 1 << 62):
            raise CudaError("The allocation", OUT_OF_MEMORY, "out of memory")
        yield
    except CudaError as error:
        if error.name != OUT_OF_MEMORY:
            raise
        if on_host:
            place, free = "the host", _host_bytes("SC_AVPHYS_PAGES")
        else:
            place = context.device.label
            free, _ = context.driver.free_and_total_bytes(context.handle)
        left = "its free memory is not known" if free is None else f"{free:,} were free"
        remedy = (
            f"{nbytes:,} bytes were asked for on {place}, and {left}. "
            "Free some arrays or a framework's cache, or ask for less."
        )
        raise CudaError(error.call, error.name, error.meaning, remedy) from None


def _host_bytes(pages: str) -> int | None:
    return os.sysconf(pages) * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else None
