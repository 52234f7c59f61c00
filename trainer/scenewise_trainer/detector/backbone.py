"""The detector's truncated MobileNetV4-small, and timm's complete pretrained network.

The detector has layers of its own because timm's have no clamp on linear outputs, which 8-bit
quantisation needs. Their attribute names are the keys of `checkpoint.safetensors`.
"""

import re
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

PRETRAINED_MODEL = "mobilenetv4_conv_small.e2400_r224_in1k"
PIXEL_MEAN, PIXEL_STD = 114.0, 57.5  # ImageNet's mean and deviation, the same for each channel
MAX_ACTIVATION = 10.0  # outliers would increase the 8-bit quantisation step
WEIGHT_LEVELS = 64  # per sign, in the exported detector


def load_pretrained_mobilenet() -> Any:
    """Return timm's MobileNetV4-small with ImageNet weights, downloaded from Hugging Face."""
    import timm

    return timm.create_model(PRETRAINED_MODEL, pretrained=True).eval()


def normalise_windows(windows: Tensor) -> Tensor:
    """Convert uint8 `windows` (N, H, W, 3) to standardised floats (N, 3, H, W)."""
    return (windows.permute(0, 3, 1, 2).float() - PIXEL_MEAN) / PIXEL_STD


class Conv(nn.Module):
    """Convolution, normalisation and ReLU, which ONNX Runtime fuses into one kernel."""

    def __init__(
        self,
        input_channels: int,
        output_channels: int,
        kernel_size: int,
        stride: int = 1,
        *,
        relu: bool = True,
        depthwise: bool = False,
    ) -> None:
        super().__init__()
        groups = input_channels if depthwise else 1
        self.conv = nn.Conv2d(
            input_channels,
            output_channels,
            kernel_size,
            stride,
            kernel_size // 2,
            groups=groups,
            bias=False,
        )
        self.bn = nn.BatchNorm2d(output_channels, momentum=0.03)
        self.minimum = 0.0 if relu else -MAX_ACTIVATION

    def forward(self, x: Tensor) -> Tensor:
        x = self.bn(self.conv(x))
        return functional.hardtanh(x, self.minimum, MAX_ACTIVATION, inplace=True)

    def quantise_weights(self) -> None:
        """Round the weights to the levels of the exported model, and freeze them."""
        weight = self.conv.weight.requires_grad_(False)
        scale = weight.abs().amax(dim=(1, 2, 3), keepdim=True) / WEIGHT_LEVELS + 1e-20
        weight.copy_((weight / scale).round() * scale)


class Bottleneck(nn.Module):
    """An inverted bottleneck. `start` and `middle` are its depthwise kernel sizes; 0 is none."""

    def __init__(
        self,
        input_channels: int,
        expanded_channels: int,
        output_channels: int,
        start: int,
        middle: int,
        stride: int = 1,
    ) -> None:
        super().__init__()
        identity_layer = nn.Identity()
        self.dw_start = (
            Conv(input_channels, input_channels, start, relu=False, depthwise=True)
            if start
            else identity_layer
        )
        self.pw_exp = Conv(input_channels, expanded_channels, 1)
        self.dw_mid = (
            Conv(expanded_channels, expanded_channels, middle, stride, depthwise=True)
            if middle
            else identity_layer
        )
        self.pw_proj = Conv(expanded_channels, output_channels, 1, relu=False)
        self.residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.pw_proj(self.dw_mid(self.pw_exp(self.dw_start(x))))
        return x + y if self.residual else y


class Backbone(nn.Module):
    """The first blocks of four stages, after a stem with 16 of the original 32 filters."""

    def __init__(self) -> None:
        super().__init__()
        stages: list[list[nn.Module]] = [
            [Conv(16, 32, 3, 2), Conv(32, 32, 1)],
            [Conv(32, 96, 3, 2), Conv(96, 64, 1)],
            [Bottleneck(64, 192, 96, 5, 5, 2), *(Bottleneck(96, 192, 96, 0, 3) for _ in range(2))],
            [Bottleneck(96, 576, 128, 3, 3, 2), Bottleneck(128, 512, 128, 5, 5)],
        ]
        self.stem = Conv(3, 16, 3, 2)
        self.blocks = nn.ModuleList(nn.Sequential(*stage) for stage in stages)

    def copy_weights(self, mobilenet: nn.Module) -> None:
        """Copy weights from timm's `mobilenet`, keeping the stem filters of highest magnitude."""
        weights = {
            re.sub(r"^bn1", "stem.bn", key)
            .replace("conv_stem", "stem.conv")
            .replace("bn1", "bn"): value
            for key, value in mobilenet.state_dict().items()
        }
        next_filters = weights["blocks.0.0.conv.weight"]
        importance = next_filters.square().sum((0, 2, 3)) * weights["stem.bn.weight"].square()
        indices = torch.topk(importance, self.stem.conv.out_channels).indices.sort().values
        weights |= {k: v[indices] for k, v in weights.items() if k.startswith("stem") and v.ndim}
        weights["blocks.0.0.conv.weight"] = next_filters[:, indices]
        keys = [key for key in self.state_dict() if key.startswith(("stem", "blocks"))]
        self.load_state_dict({key: weights[key] for key in keys}, strict=False)
