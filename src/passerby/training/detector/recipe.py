"""Every setting that decides a detector's weights, apart from its data."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from passerby.utils.config import StrictModel


class DetectorRecipe(StrictModel):
    """docs/detector.md describes each key."""

    backbone: str = "timm/mobilenetv4_conv_small.e2400_r224_in1k"
    pretrained: bool = True
    frozen_modules: tuple[str, ...] = ("conv_stem", "bn1", "blocks.0")
    width: PositiveInt = 64
    size: int = Field(default=384, ge=64, multiple_of=32)
    steps: PositiveInt = 5000
    batch_size: int = Field(default=8, ge=2)
    learning_rate: PositiveFloat = 1.5e-3
    backbone_rate_scale: NonNegativeFloat = 0.2
    weight_decay: NonNegativeFloat = 0.05
    warmup: float = Field(default=0.03, ge=0, lt=1)
    min_scale: PositiveFloat = 0.4
    max_scale: PositiveFloat = 1.1
    mosaic_fraction: float = Field(default=0.6, ge=0, le=1)
    validation_fraction: float = Field(default=0.02, gt=0, lt=1)
    validation_count: PositiveInt = 6
    compile: bool = False
    seed: NonNegativeInt = 605
