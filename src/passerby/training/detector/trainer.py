"""The detector's training loop: mosaics, AdamW, an exponential average, and exact resume."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor, nn

from passerby.artifacts.checkpoint import read_state_dicts
from passerby.artifacts.weights import save_tensors
from passerby.detection.boxes import Detections, apply_nms
from passerby.errors import PasserbyError
from passerby.evaluation.detection import compute_average_precision
from passerby.nn.detector.loss import DetectionTargets, compute_detection_loss
from passerby.nn.detector.network import STRIDES, ImageDetector, PersonDetector, decode_levels
from passerby.training.detector.data import MosaicBatches, SceneCache, jitter_colors
from passerby.training.detector.recipe import DetectorRecipe
from passerby.training.optimizer import OptimizerConfig
from passerby.utils.device import has_fast_bf16
from passerby.utils.logging import logger
from passerby.utils.parallel import get_worker_count
from passerby.utils.progress import track_progress
from passerby.utils.state_dict import load_state_dict_strict

AVERAGE_HORIZON = 0.04
"""The time constant of the weights' exponential average, as a fraction of the steps so far."""
MAX_GRADIENT_NORM = 10
MAX_VALIDATION_CELLS = 1000
MIN_VALIDATION_SCORE = 0.05
NMS_IOU = 0.6
MAX_LOADER_COUNT = 10


class DetectorTrainer:
    """Train `network` on the scenes of `cache` that are not in `validation_indices`."""

    def __init__(
        self,
        network: PersonDetector,
        cache: SceneCache,
        validation_indices: Sequence[int],
        recipe: DetectorRecipe,
        device: torch.device,
    ) -> None:
        self.network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.average = deepcopy(self.network).eval().requires_grad_(False)
        self.cache = cache
        self.validation_indices = validation_indices
        self.recipe = recipe
        self.device = device
        self.optimizer = _build_optimizer(network, recipe)
        self.step = 0
        self.history: list[dict[str, float]] = []
        self._forward = torch.compile(self.network) if recipe.compile else self.network
        self._current = _get_float_tensors(self.network)
        self._averaged = _get_float_tensors(self.average)

    def fit(self, checkpoint_path: Path, checkpoint_seconds: float) -> None:
        recipe = self.recipe
        training_indices = np.setdiff1d(range(len(self.cache.sizes)), self.validation_indices)
        is_cuda = self.device.type == "cuda"
        loader = torch.utils.data.DataLoader(
            MosaicBatches(self.cache, training_indices.tolist(), recipe),
            batch_size=None,
            sampler=range(self.step, recipe.steps),
            num_workers=min(get_worker_count(), MAX_LOADER_COUNT) if is_cuda else 0,
            pin_memory=is_cuda,
        )
        validation_interval = math.ceil(recipe.steps / recipe.validation_count)
        saved_time = time.monotonic()
        with track_progress("training", recipe.steps, self.step) as advance:
            for pixels_BHWC, targets in loader:
                loss = self._train_step(pixels_BHWC, targets)
                self.step += 1
                advance(1)
                if self.step % validation_interval == 0 or self.step == recipe.steps:
                    self._record_validation(loss.item())
                if time.monotonic() - saved_time >= checkpoint_seconds:
                    self.save_checkpoint(checkpoint_path)
                    saved_time = time.monotonic()

    def _train_step(self, pixels_BHWC: Tensor, targets: DetectionTargets) -> Tensor:
        recipe = self.recipe
        torch.manual_seed(recipe.seed * recipe.steps + self.step)
        pixels_BHWC = pixels_BHWC.to(self.device, non_blocking=True).float()
        targets = DetectionTargets(*(part.to(self.device, non_blocking=True) for part in targets))
        pixels_BCHW = jitter_colors(pixels_BHWC.permute(0, 3, 1, 2))
        with torch.autocast(self.device.type, torch.bfloat16, has_fast_bf16(self.device)):
            levels = self._forward(pixels_BCHW)
        loss = compute_detection_loss(*decode_levels(levels), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_GRADIENT_NORM)
        scale = OptimizerConfig(warmup=recipe.warmup).compute_lr_scale(self.step / recipe.steps)
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * scale
        self.optimizer.step()
        self.optimizer.zero_grad()
        torch._foreach_lerp_(self._averaged, self._current, 1 / (1 + AVERAGE_HORIZON * self.step))
        return loss.detach()

    @torch.no_grad()
    def _record_validation(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise PasserbyError(f"loss={loss} at step {self.step}; lower learning_rate")
        detector = ImageDetector(self.average)
        detections = []
        for index in self.validation_indices:
            image = Image.fromarray(self.cache.get_pixels(index))
            width, height = (math.ceil(side / STRIDES[-1]) * STRIDES[-1] for side in image.size)
            pixels_HWC = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
            boxes_A4, scores_A = detector(torch.tensor(pixels_HWC).to(self.device))
            scores_K, cells_K = scores_A.topk(min(MAX_VALIDATION_CELLS, len(scores_A)))
            boxes_K4 = boxes_A4[cells_K].cpu().double().numpy() * (image.size * 2)
            candidates = Detections(boxes_K4, scores_K.cpu().double().numpy())
            detections.append(
                apply_nms(candidates.select_rows(candidates.scores > MIN_VALIDATION_SCORE), NMS_IOU)
            )
        annotations = [self.cache.boxes[index] for index in self.validation_indices]
        ap50 = compute_average_precision(detections, annotations)
        self.history.append({"step": self.step, "loss": loss, "ap50": ap50})
        logger.info("Step %d: loss %.3f; validation AP50 %.1f", self.step, loss, ap50)

    def save_checkpoint(self, path: Path) -> None:
        tensors = {f"network/{name}": tensor for name, tensor in self.network.state_dict().items()}
        tensors |= {f"average/{name}": tensor for name, tensor in self.average.state_dict().items()}
        for name, parameter in self.network.named_parameters():
            for key, tensor in self.optimizer.state.get(parameter, {}).items():
                tensors[f"optimizer/{name}/{key}"] = tensor
        state = {"step": self.step, "history": self.history}
        save_tensors(path, tensors, {"state": json.dumps(state)})

    def restore_checkpoint(self, path: Path) -> None:
        parts = read_state_dicts(path)
        load_state_dict_strict(self.network, parts["network"], path)
        load_state_dict_strict(self.average, parts["average"], path)
        for name_and_key, tensor in parts["optimizer"].items():
            name, key = name_and_key.split("/")
            parameter = self.network.get_parameter(name)
            # A fused optimizer needs each moment in its parameter's memory layout.
            like = torch.empty_like(tensor if key == "step" else parameter, device=self.device)
            self.optimizer.state[parameter][key] = like.copy_(tensor)
        with safe_open(path, "pt") as file:
            state = json.loads(file.metadata()["state"])
        self.step = state["step"]
        self.history = state["history"]
        logger.info("Resuming from step %d", self.step)


def _build_optimizer(network: PersonDetector, recipe: DetectorRecipe) -> torch.optim.AdamW:
    """Group the trainable parameters. Each step scales a group's `peak_lr` into its `lr`."""
    backbone_scale = recipe.backbone_rate_scale if recipe.pretrained else 1
    parameters_by_settings = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            scale = backbone_scale if name.startswith("backbone.") else 1
            weight_decay = recipe.weight_decay if parameter.ndim > 1 else 0
            parameters_by_settings[scale * recipe.learning_rate, weight_decay].append(parameter)
    groups = [
        {"params": parameters, "peak_lr": learning_rate, "weight_decay": weight_decay}
        for (learning_rate, weight_decay), parameters in parameters_by_settings.items()
    ]
    return torch.optim.AdamW(groups, fused=True)


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
