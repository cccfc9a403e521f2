"""The state of one fit after an epoch, in a single safetensors file. No pickle."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

Tensors = Mapping[str, Tensor]


def save_checkpoint(path: Path, groups: Mapping[str, Tensors], note: str) -> None:
    flat = {
        f"{group}/{name}": tensor.contiguous().cpu()
        for group, tensors in groups.items()
        for name, tensor in tensors.items()
    }
    unfinished = path.with_suffix(".part")
    save_file(flat, unfinished, {"note": note})
    unfinished.replace(path)


def load_checkpoint(path: Path) -> tuple[dict[str, dict[str, Tensor]], str]:
    groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
    with safe_open(path, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            group, _, name = key.rpartition("/")
            groups[group][name] = file.get_tensor(key).clone()
        return groups, file.metadata()["note"]
