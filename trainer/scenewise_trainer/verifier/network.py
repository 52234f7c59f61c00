"""The verifier's layers: the first blocks of DINOv2 at one size of crop, and a head.

Attributes name the tensors in `verifier.onnx`, from which training resumes, so they are fixed.
"""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional

from scenewise.core.errors import InputError
from scenewise.core.object_classes import OBJECT_CLASSES

SIDE = 112  # pixels: 8 by 8 patches
BLOCKS = 9  # of 12: the last three cost a quarter more, and find no more
WIDTH, HEADS = 128, 4  # of the head

_MEAN, _DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]) * 255


class Block(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width, 1e-6)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.fc1, self.fc2 = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        query, key, value = parts.unbind()
        attention = (query @ key.transpose(-1, -2) * query.shape[-1] ** -0.5).softmax(-1)
        x = x + self.out((attention @ value).transpose(1, 2).flatten(2))
        return x + self.fc2(functional.gelu(self.fc1(self.norm2(x))))


class Backbone(nn.Module):
    """RGBA crops to tokens. Constant factors are folded into the weights."""

    def __init__(self, name: str, side: int = SIDE, blocks: int = BLOCKS) -> None:
        """Load `blocks` blocks of `name` (a model ID or directory) for `side`-pixel crops."""
        super().__init__()
        config = json.loads(_resolve_file(name, "config.json").read_text())
        pretrained = load_file(_resolve_file(name, "model.safetensors"))
        width, self.patch, self.side = config["hidden_size"], config["patch_size"], side
        self.width, self.tokens = width, (side // self.patch) ** 2 + 1
        self.embed = nn.Linear(3 * self.patch**2, width)
        self.blocks = nn.Sequential(
            *(
                Block(width, config["num_attention_heads"], width * config["mlp_ratio"])
                for _ in range(min(blocks, config["num_hidden_layers"]))
            )
        )
        self.norm = nn.LayerNorm(width, 1e-6, elementwise_affine=False)
        self.requires_grad_(False)
        filters = pretrained["embeddings.patch_embeddings.projection.weight"].permute(0, 2, 3, 1)
        self.embed.weight.copy_((filters / _DEVIATION).flatten(1))
        self.embed.bias.copy_(
            pretrained["embeddings.patch_embeddings.projection.bias"]
            - (filters * _MEAN / _DEVIATION).sum((1, 2, 3))
        )
        places = pretrained["embeddings.position_embeddings"]
        grid = places[:, 1:].reshape(1, round((places.shape[1] - 1) ** 0.5), -1, width)
        grid = functional.interpolate(grid.permute(0, 3, 1, 2), side // self.patch, mode="bicubic")
        self.places = nn.Buffer(grid.flatten(2).transpose(1, 2))
        self.first = nn.Buffer(pretrained["embeddings.cls_token"] + places[:, :1])
        for index, block in enumerate(self.blocks):
            block.load_state_dict(_convert_block_weights(pretrained, f"encoder.layer.{index}."))

    def forward(self, image: Tensor) -> Tensor:
        cells = self.side // self.patch
        patches = image[..., :3].reshape(-1, cells, self.patch, cells, 3 * self.patch)
        patches = patches.transpose(2, 3).reshape(-1, cells**2, 3 * self.patch**2)
        x = self.embed(patches.to(self.places.dtype)) + self.places
        return self.norm(self.blocks(torch.cat([self.first.expand(len(x), 1, -1), x], 1)))


class Head(nn.Module):
    """One query per class attends to the tokens, so that a crop can have several classes."""

    def __init__(self, tokens: int, width: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))
        self.dropout, self.narrow = nn.Dropout(0.1), nn.Linear(width, WIDTH)
        self.places = nn.Parameter(0.3 * torch.randn(tokens, WIDTH))
        self.queries = nn.Parameter(0.3 * torch.randn(len(OBJECT_CLASSES), WIDTH))
        self.blocks = nn.Sequential(Block(WIDTH, HEADS, WIDTH), Block(WIDTH, HEADS, WIDTH))
        self.norm, self.answer = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 5)

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For each class a logit, and a box in fractions of the crop."""
        x = self.narrow(self.dropout((tokens - self.mean) / self.deviation)) + self.places
        x = self.blocks(torch.cat([self.queries + x[:, :1], x], 1))
        answer = self.answer(self.norm(x[:, : len(OBJECT_CLASSES)])).float()
        centre, half = 0.5 + 0.2 * answer[..., 1:3], 0.3 * (0.4 * answer[..., 3:]).exp()
        return answer[..., 0], torch.cat([centre - half, centre + half], -1)


def _resolve_file(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {name}: {str(error).splitlines()[0]}") from None


def _convert_block_weights(pretrained: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    layer_weights = {
        key.removeprefix(prefix): value
        for key, value in pretrained.items()
        if key.startswith(prefix)
    }
    weights: dict[str, Tensor] = {}
    for part in ("weight", "bias"):
        gains = [layer_weights[f"layer_scale{n}.lambda1"] for n in (1, 2)]
        first, second = (gain[:, None] if part == "weight" else gain for gain in gains)
        roles = ("query", "key", "value")
        weights |= {
            f"norm1.{part}": layer_weights[f"norm1.{part}"],
            f"norm2.{part}": layer_weights[f"norm2.{part}"],
            f"qkv.{part}": torch.cat(
                [layer_weights[f"attention.attention.{role}.{part}"] for role in roles]
            ),
            f"out.{part}": layer_weights[f"attention.output.dense.{part}"] * first,
            f"fc1.{part}": layer_weights[f"mlp.fc1.{part}"],
            f"fc2.{part}": layer_weights[f"mlp.fc2.{part}"] * second,
        }
    return weights
