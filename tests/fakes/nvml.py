"""A simulated NVML over the simulated driver's cards."""

from types import SimpleNamespace


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__({3: "Not Supported", 6: "Not Found", 9: "Driver Not Loaded"}[value])
        self.value = value


class SimulatedNvml:
    NVMLError = NVMLError

    def __init__(self, cards):
        self.cards = cards
        self.reports_memory = True

    def nvmlInit(self):
        if not self.cards:
            raise NVMLError(9)

    def nvmlSystemGetDriverVersion(self):
        return "580.0"

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByUUID(self, uuid):
        for card in self.cards:
            if uuid == f"{card.prefix}-{card.uuid}":
                return card
        raise NVMLError(6)

    def nvmlDeviceGetMemoryInfo(self, card):
        if not self.reports_memory:
            raise NVMLError(3)
        return SimpleNamespace(free=card.total_bytes - card.used_bytes)
