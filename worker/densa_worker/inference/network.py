"""The one network class: backbone x view slots x shared or separate weights x head."""

from collections.abc import Callable

import timm
import torch
from timm.layers.mlp import Mlp
from timm.models.convnext import ConvNeXtBlock
from torch import Tensor, nn

from densa.grading.terms import CATEGORIES
from densa.model_card import Architecture


class OrdinalHead(nn.Module):
    """One density axis with three boundaries on it (the adjacent-category logit model).

    Categories keep their order, so a breast is never torn between a and c.
    """

    def __init__(self, features: int) -> None:
        super().__init__()
        self.axis = nn.Linear(features, 1)
        nn.init.zeros_(self.axis.weight)
        self.boundaries = nn.Parameter(torch.tensor([-2.0, 0.3, 2.4]))

    def forward(self, features: Tensor) -> Tensor:
        steps = self.axis(features.flatten(1)) - self.boundaries
        return nn.functional.pad(steps.cumsum(1), (1, 0))


class FusionHead(nn.Module):
    """A dense layer per view, joined per side and then together, then three dense layers."""

    def __init__(self, features: int, views: int) -> None:
        super().__init__()
        self.per_view = nn.ModuleList(_dense(features, 256) for _ in range(views))
        self.joint = nn.Sequential(
            _dense(256 * views, 512),
            _dense(512, 256),
            _dense(256, 64),
            nn.Linear(64, len(CATEGORIES)),
        )

    def forward(self, features: Tensor) -> Tensor:
        views = [layer(features[:, index]) for index, layer in enumerate(self.per_view)]
        sides = [torch.cat(views[index : index + 2], 1) for index in range(0, len(views), 2)]
        logits: Tensor = self.joint(torch.cat(sides, 1))
        return logits


def _dense(inputs: int, outputs: int) -> nn.Module:
    linear = nn.Linear(inputs, outputs)
    nn.init.kaiming_normal_(linear.weight)
    return nn.Sequential(linear, nn.LayerNorm(outputs), nn.ReLU())


def blank_backbone(name: str) -> nn.Module:
    return timm.create_model(name, num_classes=0)


def _use_linear_layers(backbones: nn.Module) -> None:
    """Turn each ConvNeXt block's 1x1 convolutions into linear layers with the same weights."""
    for block in [module for module in backbones.modules() if isinstance(module, ConvNeXtBlock)]:
        if block.use_conv_mlp:
            width = block.conv_dw.out_channels
            norm, mlp = nn.LayerNorm(width, block.norm.eps), Mlp(width, 4 * width)
            norm.load_state_dict(block.norm.state_dict())
            mlp.load_state_dict({name: w.squeeze() for name, w in block.mlp.state_dict().items()})
            block.norm, block.mlp, block.use_conv_mlp = norm, mlp, False


class DensityNetwork(nn.Module):
    def __init__(
        self, architecture: Architecture, backbone: Callable[[str], nn.Module] = blank_backbone
    ) -> None:
        super().__init__()
        count = 1 if architecture.shared_weights else architecture.views
        self.branches = nn.ModuleList(backbone(architecture.backbone) for _ in range(count))
        if architecture.linear_layers:
            _use_linear_layers(self.branches)
        width = int(self.branches[0].head_hidden_size)  # type: ignore[arg-type]
        joined = width * architecture.views
        self.head: nn.Module
        match architecture.head:
            case "linear":
                layer = nn.Linear(joined, len(CATEGORIES))
                nn.init.zeros_(layer.weight)  # a short run would not unlearn random weights
                self.head = nn.Sequential(nn.Flatten(), layer)
            case "ordinal":
                self.head = OrdinalHead(joined)
            case "fusion":
                self.head = FusionHead(width, architecture.views)

    def embed(self, images: Tensor, position: int) -> Tensor:
        """Images x rows x columns x 3 to images x features. That order is channels-last."""
        features: Tensor = self.branches[position % len(self.branches)](images.permute(0, 3, 1, 2))
        return features.float()

    def classify(self, features: Tensor) -> Tensor:
        """Cases x views x features to logits, always in full precision."""
        with torch.autocast(features.device.type, enabled=False):
            logits: Tensor = self.head(features)
        return logits

    def features(self, cases: Tensor) -> Tensor:
        """Cases x views x images to cases x views x features."""
        return torch.stack([self.embed(cases[:, view], view) for view in range(cases.shape[1])], 1)
