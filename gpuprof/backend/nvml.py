"""NVML, which answers without initialising CUDA."""

from __future__ import annotations

from typing import Any

from gpuprof.backend.protocols import NvmlApi
from gpuprof.errors import GpuprofError

_DRIVER_NOT_LOADED = 9


class NvmlError(GpuprofError):
    """A reading that NVML cannot give."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Nvml:
    def __init__(self, api: NvmlApi) -> None:
        self._api = api
        self._started = False

    def _call(self, name: str, *args: Any) -> Any:
        try:
            if not self._started:
                self._api.nvmlInit()
                self._started = True
            return getattr(self._api, name)(*args)
        except self._api.NVMLError as error:
            raise NvmlError(f"NVML answers '{error}'", getattr(error, "value", None)) from error

    def device_count(self) -> int:
        """All the machine's cards, whatever CUDA_VISIBLE_DEVICES hides."""
        try:
            return int(self._call("nvmlDeviceGetCount"))
        except NvmlError as error:
            # The kernel module does not load on a machine that has no card.
            if error.status == _DRIVER_NOT_LOADED:
                return 0
            raise

    def driver_version(self) -> str:
        return str(self._call("nvmlSystemGetDriverVersion"))

    def full_uuid(self, uuid: str) -> str:
        """CUDA's bare UUID with the prefix that nvidia-smi shows."""
        try:
            self._call("nvmlDeviceGetHandleByUUID", f"GPU-{uuid}")
        except NvmlError:
            self._call("nvmlDeviceGetHandleByUUID", f"MIG-{uuid}")
            return f"MIG-{uuid}"
        return f"GPU-{uuid}"

    def free_bytes(self, full_uuid: str) -> int:
        """By UUID, since NVML's indices ignore CUDA_VISIBLE_DEVICES."""
        device = self._call("nvmlDeviceGetHandleByUUID", full_uuid)
        return int(self._call("nvmlDeviceGetMemoryInfo", device).free)
