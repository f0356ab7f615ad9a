"""What an explanation says when a figure is missing or needs care."""

NO_TRACE = "Nothing can be explained: {reason}"
NO_COUNTERS = "No hardware counters, so only what each launch tells is shown: {reason}"
COUNTERS_FAILED = "Some kernels have no hardware counters: {reason}"
NOT_ASKED = (
    "Hardware counters were turned off, so only what each launch tells is shown. Leave out "
    "counters=False, or --no-counters, to learn what bounds each kernel."
)
NO_KERNELS = "The code launched no kernel. Copies and memsets are not explained."
UNFINISHED = "Work that had not finished on the GPU is left out."
NO_MATCH = "No kernel's name matches {pattern!r}. The code launched {names}."
MANY_MATCHES = (
    "{count:,} kernels match, and only the {most} with the most time are shown. Narrow the pattern."
)
DROPPED = "CUPTI lost {count:,} records, so the calls and total times are too low."
ENDED_EARLY = "Stopped by {error}: these are the kernels that had finished by then."
SEVERAL_DEVICES = "Kernels ran on several devices. They are all judged by the limits of {device}."
SHARED = (
    "Another process did work on the card meanwhile, which distorts times and counters. Measure "
    "again when the card is free."
)
OWN_LAUNCHES = (
    "The card was too full for a replay, so {names} had counters read over {passes} of the code's "
    "own launches, and no source lines. The figures hold if those launches did the same work. In "
    "the total times, they count as the mean of the others."
)
UNEXPECTED = "gpuprof failed with {error!r}."

# Why one kernel has no counters.
COLLECTIVE = "It waits for other GPUs, so it cannot be replayed."
IN_A_GRAPH = (
    "It ran only inside a CUDA graph, whose kernels cannot be replayed. Run the code without the "
    "graph. For JAX, start Python with XLA_FLAGS=--xla_gpu_enable_command_buffer= set."
)
BESIDE_A_CAPTURE = "A CUDA graph was being captured, which a replay would have destroyed."
NOT_ALONE = "Other threads kept giving the GPU work, which a replay would have undone. Pause them."
BESIDE_A_FREE = "Another thread was freeing memory, which a replay cannot run beside. Pause it."
PASSED_OVER = "It had run before its share of the time was known. Choose it with kernel={name!r}."
OUT_OF_TIME = (
    "The {most_s:.0f} s that replays may take were used up. Choose it with kernel={name!r}."
)
TOO_LONG = (
    "It runs for {time}, and only a kernel of up to {most} is counted. Give it a smaller input."
)
REFUSED = "The driver refused to launch it again: {reason}"
UNTIMED = "CUPTI gave no record of its trial run. Run it again."
INTERRUPTED = "The code was interrupted before it was replayed."
TOO_FULL = (
    "The card is too full for the copy that a replay needs, so it can only be counted over the "
    "code's own launches. Run the code in a loop, with {launches} launches for each kernel to "
    "explain. Or free half of the card, as with torch.cuda.empty_cache(), or for JAX by starting "
    "Python with XLA_PYTHON_CLIENT_PREALLOCATE=false set."
)
UNLIKE_LAUNCHES = (
    "The card is too full for a replay, and its launches differ too much in length to be counted "
    "together. Explain a loop over one of them, or free half of the card."
)

# Why no kernel has any.
ANOTHER_EXPLAINS = (
    "another process is explaining kernels on this card, and two at once can make CUDA fail in "
    "both. Try again when it has finished."
)
NOT_RESTORED = (
    "The memory could not be put back after a replay of {name}, so that kernel has taken effect "
    "more than once. Compute its results again. {reason}"
)
NO_INSTRUCTION_COUNTS = (
    "CUPTI counted no instructions for {names}, so FLOPs are missing, and float64 or idle tensor "
    "cores may go unnoticed. Try it in a fresh process."
)
