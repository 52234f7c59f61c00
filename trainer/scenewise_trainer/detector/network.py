"""The detector: a truncated backbone, a top-down path and one head.

The layer count is low because, in a small window, per-layer overhead equals the arithmetic.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from scenewise_trainer.detector.backbone import Backbone, Bottleneck, Conv, normalise_windows

STRIDE = 8
CLASSES = 3
EMBEDDING_CHANNELS = 48
FEATURE_CHANNELS = 96  # channels at twice the stride


class Output(NamedTuple):
    maps: Tensor  # for each cell: class logits, and log distances (in cells) to a box's sides
    features: Tensor  # at twice the stride


def create_head(channels: int) -> nn.Conv2d:
    """Return a 1x1 convolution from `channels` to class logits and box distances."""
    head = nn.Conv2d(channels, CLASSES + 4, 1)
    nn.init.normal_(head.weight, std=0.01)
    head.bias = nn.Parameter(torch.tensor([-4.5] * CLASSES + [0.7] * 4))
    return head


def _upsample(x: Tensor) -> Tensor:
    return functional.interpolate(x, scale_factor=2.0, mode="nearest")


class Network(Backbone):
    """RGB windows (N, H, W, 3), with sides divisible by 32, to maps with a cell for each 8 px."""

    channels = FEATURE_CHANNELS  # of its features

    def __init__(self) -> None:
        super().__init__()
        self.from32 = Conv(128, FEATURE_CHANNELS, 1, relu=False)
        self.mix16 = Bottleneck(FEATURE_CHANNELS, 192, FEATURE_CHANNELS, 0, 3)
        self.from16 = Conv(FEATURE_CHANNELS, 64, 1, relu=False)
        # Without a per-channel gain, this path shrinks channels below the 8-bit resolution.
        self.from8 = Conv(64, 64, 1, relu=False, depthwise=True)
        self.mix8 = nn.Sequential(Conv(64, 64, 3, depthwise=True), Conv(64, EMBEDDING_CHANNELS, 1))
        self.head = create_head(EMBEDDING_CHANNELS)

    def forward(self, windows: Tensor) -> Output:
        embedding, features = self.embed(normalise_windows(windows))
        return Output(self.head(embedding), features)

    def embed(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stride-8 embedding and stride-16 features of the normalised `image`."""
        at8 = self.blocks[1](self.blocks[0](self.stem(image)))
        at16 = self.blocks[2](at8)
        at16 = self.mix16(at16 + _upsample(self.from32(self.blocks[3](at16))))
        return self.mix8(self.from8(at8) + _upsample(self.from16(at16))), at16

    def freeze_costly_layers(self) -> None:
        """Freeze the first layers and large depthwise filters, which triple CPU training time."""
        for layer in self.blocks.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(layer.kernel_size == (3, 3) and layer.stride == (1, 1))
        nn.ModuleList([self.stem, self.blocks[0]]).requires_grad_(False)

    def quantise_early_layers(self) -> None:
        """Quantise the most sensitive layers, so that later layers can learn to compensate."""
        for part in (self.stem, self.blocks[0], self.blocks[1], self.blocks[2].get_submodule("0")):
            for layer in part.modules():
                if isinstance(layer, Conv):
                    layer.quantise_weights()
