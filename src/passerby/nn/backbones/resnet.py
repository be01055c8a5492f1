"""A ResNet of basic blocks: ResNet-18, ResNet-34 and the debug backbone.

timm's class cannot replace it: its stem is fixed at 64 channels, whereas stored models may have any
stem width, and its different initialization would change every seeded run.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from passerby.nn.config import ResNetConfig

MAX_TRANSPOSED_WIDTH = 4
MIN_TRANSPOSED_BATCH_SIZE = 32
"""In a smaller batch, copying the transposed weights costs as much as it saves."""


class NarrowConv2d(nn.Conv2d):
    """A convolution with equal settings on both axes, which trains on narrow maps transposed.

    oneDNN blocks its CPU kernels along the width, so a 2 x 4 map takes half the time of a 4 x 2.
    """

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and input.is_cpu and _is_faster_transposed(input)):
            return super().forward(input)
        features_BDWH = input.mT.contiguous(memory_format=torch.channels_last)
        output_BDWH = self._conv_forward(features_BDWH, self.weight.mT, self.bias)
        return output_BDWH.mT.contiguous(memory_format=torch.channels_last)


def _is_faster_transposed(features_BDHW: Tensor) -> bool:
    batch_size, _, height, width = features_BDHW.shape
    is_narrow = width < height and width <= MAX_TRANSPOSED_WIDTH
    return is_narrow and batch_size >= MIN_TRANSPOSED_BATCH_SIZE


class BasicBlock(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, stride: int) -> None:
        super().__init__()
        self.conv1 = NarrowConv2d(in_channels, out_channels, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(out_channels)
        self.conv2 = NarrowConv2d(out_channels, out_channels, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(out_channels)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(in_channels, out_channels, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(out_channels))

    def forward(self, features_BDHW: Tensor) -> Tensor:
        hidden_BDHW = self.bn1(self.conv1(features_BDHW)).relu_()
        residual_BDHW = self.bn2(self.conv2(hidden_BDHW))
        return (residual_BDHW + self.downsample(features_BDHW)).relu_()


class ResNet(nn.Module):
    def __init__(self, config: ResNetConfig) -> None:
        super().__init__()
        in_channels = config.widths[0]
        self.conv1 = nn.Conv2d(3, in_channels, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(in_channels)
        self.blocks = nn.Sequential()
        stages = zip(config.widths, config.depths, strict=True)
        for stage_index, (out_channels, depth) in enumerate(stages):
            for block_index in range(depth):
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                self.blocks.append(BasicBlock(in_channels, out_channels, stride))
                in_channels = out_channels
        self.width = in_channels

    def embed_image(self, image_BHWC: Tensor) -> Tensor:
        features_BDHW = self.bn1(self.conv1(image_BHWC.permute(0, 3, 1, 2))).relu_()
        return F.max_pool2d(features_BDHW, 3, stride=2, padding=1)

    def forward(self, features_BDHW: Tensor, patch_keep_ratio: float = 1.0) -> Tensor:
        """Return the last feature map as tokens. `patch_keep_ratio` has no effect."""
        return self.blocks(features_BDHW).flatten(2).mT

    def get_layer_groups(self) -> list[nn.Module]:
        return [nn.ModuleList([self.conv1, self.bn1]), *self.blocks]
