"""The subject network as it is trained, and its export for the workers."""

import warnings
from io import BytesIO

import torch
from torch import Tensor, nn

from densa_worker.imaging.subject import COLUMNS, ROWS, Subject

BACKBONE = "mobilenetv3_small_100.lamb_in1k"


class SubjectNetwork(nn.Module):
    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1)  # type: ignore[arg-type]
        self.blocks: nn.Module = backbone.blocks  # type: ignore[assignment]
        self.head = nn.Linear(int(backbone.num_features), len(Subject))  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        """From `subject_input` to logits, in the order of `Subject`."""
        logits: Tensor = self.head(self.blocks(self.stem(images)).mean((2, 3)))
        return logits

    def as_onnx(self) -> bytes:
        """For one image at a time. It needs the package onnx, which `densa[dev]` has."""
        content, example = BytesIO(), torch.zeros(1, 3, ROWS, COLUMNS)
        with warnings.catch_warnings(action="ignore"):  # the newer exporter records file paths
            torch.onnx.export(self.eval(), (example,), content, dynamo=False, opset_version=17)  # type: ignore[arg-type]
        return content.getvalue()
