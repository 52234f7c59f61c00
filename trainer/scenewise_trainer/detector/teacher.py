"""DINOv2 with a detection head: the distillation teacher, used only in training."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from scenewise.core.errors import InputError
from scenewise_trainer.detector.backbone import Conv, normalise_windows
from scenewise_trainer.detector.network import STRIDE, Output, create_head

NECK_CHANNELS = 192


class Teacher(nn.Module):
    def __init__(self, name: str) -> None:
        """Load `name`, a Hugging Face model ID or a directory."""
        from transformers import Dinov2Model

        super().__init__()
        try:
            self.backbone = Dinov2Model.from_pretrained(name, dtype="float32")
        except OSError as error:
            raise InputError(f"cannot load {name}: {str(error).splitlines()[0]}") from None
        self.backbone.embeddings.requires_grad_(False)
        self.channels: int = self.backbone.config.hidden_size
        self.neck = nn.Sequential(
            Conv(self.channels, NECK_CHANNELS, 3), Conv(NECK_CHANNELS, NECK_CHANNELS, 3)
        )
        self.head = create_head(NECK_CHANNELS)

    def forward(self, windows: Tensor) -> Output:
        rows, columns = (side // STRIDE for side in windows.shape[1:3])
        patch: Any = self.backbone.config.patch_size  # one for each cell
        size = (rows * patch, columns * patch)
        image = functional.interpolate(normalise_windows(windows), size, mode="bilinear")
        tokens = self.backbone(image).last_hidden_state[:, 1:]
        features = tokens.unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
        return Output(self.head(self.neck(features)), functional.avg_pool2d(features, 2))
