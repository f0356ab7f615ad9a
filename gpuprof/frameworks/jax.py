"""JAX: work that its own threads have not yet handed to the driver."""

from __future__ import annotations

import sys
from collections.abc import Container
from contextlib import suppress
from typing import Any


def unfinished_arrays(devices: Container[int]) -> list[Any]:
    """The live arrays on these devices that are still being computed."""
    # The public jax.live_arrays() would start the backend, which takes most of the card's memory.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})
    if "cuda" not in backends:
        return []
    unfinished = []
    for array in backends["cuda"].live_arrays():
        with suppress(RuntimeError):  # deleted or donated meanwhile
            if not array.is_ready() and any(
                d.local_hardware_id in devices for d in array.devices()
            ):
                unfinished.append(array)
    return unfinished


def wait_for(arrays: list[Any]) -> None:
    for array in arrays:
        # A failed computation raises again where the user reads its result.
        with suppress(RuntimeError, ValueError):
            array.block_until_ready()
