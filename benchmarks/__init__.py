"""gpuprof's targets, measured beside its peers. See docs/benchmarks.md."""
