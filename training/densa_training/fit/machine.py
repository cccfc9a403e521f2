"""What a run is trained on: the device, its precision, and where pretrained weights lie."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch

from densa_worker.inference.devices import find_device, training_precision


@dataclass(frozen=True)
class Machine:
    device: torch.device
    precision: torch.dtype
    backbone_dir: Path | None = None

    @classmethod
    def best(cls, device: str | None, backbone_dir: Path | None = None) -> Self:
        found = find_device(device)
        return cls(found, training_precision(found), backbone_dir)

    def autocast(self) -> torch.autocast:
        mixed = self.precision != torch.float32
        return torch.autocast(self.device.type, self.precision if mixed else None, mixed)
