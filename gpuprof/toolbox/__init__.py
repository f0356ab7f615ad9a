"""Devices, arrays, streams, kernels and textures: enough for GPU work with no framework."""
