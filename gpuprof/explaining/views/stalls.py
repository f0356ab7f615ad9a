"""Why a warp waits, in plain words, for each of NVIDIA's names."""

from __future__ import annotations

from typing import NamedTuple

from gpuprof.formatting.text import printable

WARP = "A warp is 32 threads that take each step together."


class Reason(NamedTuple):
    words: str
    meaning: str


_NO_INSTRUCTION = Reason(
    "fetching code",
    "Waiting for its next instruction to be fetched. That is usual in a very short kernel, and in "
    "one with long code and many jumps.",
)
_ON_TENSOR_CORES = Reason(
    "tensor cores",
    "Waiting for a matrix product on the tensor cores. That is what a good matmul does.",
)
_REASONS = {
    "long_scoreboard": Reason(
        "waiting for memory",
        "Waiting for a value from the card's main memory or its caches. It helps to read fewer "
        "bytes, to read neighbouring ones, and to have more loads under way at once.",
    ),
    "short_scoreboard": Reason(
        "waiting for shared memory",
        "Waiting for a value from shared memory, or from a function such as exp or sqrt. Bank "
        "conflicts make this wait longer.",
    ),
    "lg_throttle": Reason(
        "memory queue full",
        "The queue of loads and stores was full. Scattered accesses and spills fill it. Fewer and "
        "wider accesses help.",
    ),
    "mio_throttle": Reason(
        "shared-memory queue full",
        "The queue for shared memory and for functions such as exp was full. Bank conflicts and "
        "many narrow accesses fill it.",
    ),
    "tex_throttle": Reason(
        "texture queue full",
        "The queue for textures was full. Cards with few float64 units send those through it too.",
    ),
    "math_pipe_throttle": Reason(
        "arithmetic unit busy",
        "The unit for its next instruction was busy. Less arithmetic or a cheaper type helps.",
    ),
    "wait": Reason(
        "waiting for a result",
        "The few cycles until its last instruction's result is ready. More warps, or more "
        "independent work in each thread, fill them.",
    ),
    "barrier": Reason(
        "at a barrier",
        "Waiting at __syncthreads() for the rest of its block. Even work and smaller blocks help.",
    ),
    "membar": Reason("at a memory fence", "Waiting at a fence until its writes can be seen."),
    "branch_resolving": Reason("taking a branch", "Waiting to learn where a jump leads."),
    "dispatch_stall": Reason("held by the dispatcher", "Held back for a conflict of registers."),
    "drain": Reason("finishing its stores", "Done, and waiting for its last writes to leave."),
    "imc_miss": Reason(
        "waiting for constants",
        "Waiting for a constant or one of the kernel's arguments, as is usual when a block starts.",
    ),
    "no_instruction": _NO_INSTRUCTION,
    "no_instructions": _NO_INSTRUCTION,
    "gmma": _ON_TENSOR_CORES,
    "warpgroup_arrive": _ON_TENSOR_CORES,
    "sleeping": Reason("asleep", "Asleep, or waiting for a copy or a signal from another warp."),
    "not_selected": Reason(
        "ready, waiting its turn",
        "Ready to run while another warp ran. Much of this means that there are warps enough.",
    ),
    "selected": Reason("running", "Not waiting: it started an instruction."),
    "misc": Reason("other", "Waiting for a reason that the card does not tell."),
}

# Special functions, such as exp and conversions between types, go the way of shared memory.
_WITHOUT_SHARED_MEMORY = {
    "short_scoreboard": Reason(
        "waiting for a special function",
        "Waiting for a function such as exp or sqrt, a conversion between types, or a shuffle.",
    ),
    "mio_throttle": Reason(
        "special-function queue full",
        "The queue for functions such as exp, conversions between types and shuffles was full.",
    ),
}


def reason(name: str, shared_bytes: int | None) -> Reason:
    """A reason that we have no words for keeps its name."""
    name = printable(name[:60])
    reasons = _REASONS | _WITHOUT_SHARED_MEMORY if shared_bytes == 0 else _REASONS
    words, meaning = reasons.get(name, (name, ""))
    return Reason(words, f"{meaning} NVIDIA calls this stall {name}.".lstrip())
