from gpuprof.analysis.units import *  # noqa
