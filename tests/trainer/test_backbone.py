"""The detector's backbone is compatible with timm's weights and with the bundled checkpoint."""

import cv2
import numpy as np
import pytest
import timm
import torch

from scenewise.analysis.detection.runtimes import open_session
from scenewise.learning.model.starter import BUNDLED_MODELS_DIRECTORY, DETECTOR_FILE
from scenewise_trainer.detector.backbone import PRETRAINED_MODEL
from scenewise_trainer.detector.network import Network
from scenewise_trainer.detector.training import CHECKPOINT, load_checkpoint
from support import synthetic_video


def test_copied_blocks_give_the_outputs_of_timm():
    torch.manual_seed(0)
    mobilenet, network = timm.create_model(PRETRAINED_MODEL).eval(), Network().eval()
    mobilenet.bn1.weight.data[::2] = 0  # the 16 filters that the detector's stem must drop
    network.copy_weights(mobilenet)
    image = 0.1 * torch.randn(1, 3, 64, 64)  # small enough that no activation is clamped
    actual, expected = network.stem(image), mobilenet.bn1(mobilenet.conv_stem(image))
    for stage, timm_stage in zip(network.blocks, mobilenet.blocks, strict=False):
        actual, expected = stage(actual), timm_stage[: len(stage)](expected)
        assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


def test_bundled_checkpoint_gives_the_scores_of_the_bundled_detector():
    load_checkpoint(network := Network().eval(), BUNDLED_MODELS_DIRECTORY / CHECKPOINT)
    image = synthetic_video.make_background()
    synthetic_video.draw_sprite(image, synthetic_video.get_walker_sprite(), 128, 128)
    window = np.ascontiguousarray(image[:256, :256])
    [expected] = open_session(BUNDLED_MODELS_DIRECTORY / DETECTOR_FILE).run(
        ["scores"], {"image": cv2.cvtColor(window, cv2.COLOR_RGB2RGBA)[None]}
    )
    actual = network(torch.from_numpy(window[None])).maps[:, :3].sigmoid().permute(0, 2, 3, 1)
    assert expected.max() > 0.4
    assert actual.detach().numpy() == pytest.approx(expected, abs=0.15)  # 8-bit rounding
