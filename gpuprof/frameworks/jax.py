"""JAX: work that its own threads have not yet handed to the driver."""

from __future__ import annotations

import sys
from collections.abc import Container
from typing import Any


def unfinished_arrays(devices: Container[int]) -> list[Any]:
    """The live arrays on these devices that are still being computed."""
    # The public jax.live_arrays() would start the backend, which takes most of the card's memory.
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})
    if "cuda" not in backends:
        return []
    return [
        array
        for array in backends["cuda"].live_arrays()
        if not is_ready(array) and any(d.local_hardware_id in devices for d in array.devices())
    ]


def is_ready(array: Any) -> bool:
    try:
        return bool(array.is_ready())
    except RuntimeError:  # deleted or donated meanwhile
        return True
