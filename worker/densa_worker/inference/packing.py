"""Rewrite a trained network so that a CPU runs it faster. It can then no longer be trained."""

from itertools import pairwise

import torch
from timm.layers.norm_act import BatchNormAct2d
from timm.models.convnext import ConvNeXt
from timm.models.densenet import DenseNet
from timm.models.resnet import ResNet
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_KNOWN = ConvNeXt, DenseNet, ResNet
"""These use their layers in the order in which they list them, and only by calling them."""
_NO_ACTIVATION: tuple[str, list[float], str] = "none", [], ""


@torch.no_grad()
def prepare_for_cpu(backbone: nn.Module, precision: torch.dtype, rows: int, columns: int) -> None:
    """Change a float32 backbone in place. It runs fastest on one image of this size at a time."""
    if isinstance(backbone, _KNOWN):
        fold_batch_norms(backbone)
    backbone.to(precision, memory_format=torch.channels_last)  # type: ignore[call-overload]
    has_avx = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if isinstance(backbone, _KNOWN) and has_avx and torch.backends.mkldnn.is_available():
        example = torch.zeros(1, rows, columns, 3, dtype=precision).permute(0, 3, 1, 2)
        _pack_weights(backbone, example)


def fold_batch_norms(network: nn.Module) -> None:
    """Merge each batch normalisation into the convolution that is listed just before it."""
    for parent in list(network.modules()):
        for (name, layer), (next_name, following) in pairwise(list(parent.named_children())):
            if type(layer) is nn.Conv2d and isinstance(following, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(layer, following))
                rest = following.act if isinstance(following, BatchNormAct2d) else nn.Identity()
                setattr(parent, next_name, rest)


def _pack_weights(network: nn.Module, example: Tensor) -> None:
    """Keep the weights in oneDNN's own layout, to which PyTorch would copy them for each image."""
    packed: dict[nn.Module, nn.Module] = {}

    def pack(layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if isinstance(layer, nn.Conv2d):
            packed[layer] = _PackedConvolution(layer, inputs[0].shape)
        elif isinstance(layer, nn.Linear):
            packed[layer] = _PackedLinear(layer, inputs[0].shape)

    for layer in network.modules():
        if type(layer) in (nn.Conv2d, nn.Linear):
            layer.register_forward_pre_hook(pack)
    network(example)
    for parent in list(network.modules()):
        for name, layer in list(parent.named_children()):
            if layer in packed:
                setattr(parent, name, packed[layer])


class _PackedConvolution(nn.Module):
    def __init__(self, layer: nn.Conv2d, input_size: torch.Size) -> None:
        super().__init__()
        geometry = layer.padding, layer.stride, layer.dilation, layer.groups
        weight = torch.ops.mkldnn._reorder_convolution_weight(layer.weight, *geometry, input_size)
        self._arguments = weight, layer.bias, *geometry, *_NO_ACTIVATION

    def forward(self, images: Tensor) -> Tensor:
        return torch.ops.mkldnn._convolution_pointwise.default(images, *self._arguments)


class _PackedLinear(nn.Module):
    def __init__(self, layer: nn.Linear, input_size: torch.Size) -> None:
        super().__init__()
        weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight, input_size[:-1].numel())
        self._arguments = weight, layer.bias, *_NO_ACTIVATION

    def forward(self, rows: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise.default(rows, *self._arguments)
