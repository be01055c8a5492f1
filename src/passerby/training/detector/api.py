"""`train_detector`: from a COCO annotation file to a directory with detector.onnx."""

import json
from collections import defaultdict
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from safetensors.torch import load_file

from passerby.artifacts.manifest import CHECKPOINT_FILENAME, METRICS_LOG_FILENAME, compute_sha256
from passerby.artifacts.weights import save_tensors
from passerby.datasets.readers.label_files import read_json, wrap_parse_errors
from passerby.datasets.splits import hold_out_split
from passerby.errors import PasserbyError, format_truncated_list
from passerby.nn.detector.network import STRIDES, PersonDetector
from passerby.training.detector.card import render_card
from passerby.training.detector.data import AnnotatedScene, SceneCache
from passerby.training.detector.export import export_detector
from passerby.training.detector.recipe import DetectorRecipe
from passerby.training.detector.trainer import DetectorTrainer
from passerby.training.random_state import preserve_random_state
from passerby.training.recipe import read_toml
from passerby.training.run_directory import LOCK_FILENAME
from passerby.utils.atomic_io import PARTIAL_SUFFIX, StrPath, write_file_atomically
from passerby.utils.device import limit_torch_threads, resolve_device
from passerby.utils.hub import resolve_or_download
from passerby.utils.locking import lock_directory
from passerby.utils.progress import silence_loggers
from passerby.utils.state_dict import load_state_dict_strict

MANIFEST_FILENAME = "detector.json"
WEIGHTS_FILENAME = "detector.safetensors"
ONNX_FILENAME = "detector.onnx"
SCENE_CACHE_FILENAME = ".scenes"
CARD_FILENAME = "README.md"


@limit_torch_threads()
@preserve_random_state()
def train_detector(
    data: StrPath,
    out: StrPath,
    *,
    recipe: StrPath | None = None,
    device: str = "auto",
    checkpoint_seconds: float = 120,
) -> Path:
    """Train a person detector, and return its ONNX file. The same call resumes.

    Args:
        data: A COCO annotation file, whose file names are relative to its directory.
        out: The run's directory, which must be new, empty or this run's.
        recipe: A TOML file that overrides the default settings.
        device: auto, cpu, cuda, cuda:N or mps.
        checkpoint_seconds: The interval between checkpoints.

    Raises:
        PasserbyError: An input is invalid, or `out` contains something other than this run.
    """
    output_directory = Path(out)
    settings = _load_recipe(recipe)
    content = read_json(Path(data))
    scenes = read_scenes(content, Path(data))
    names = np.array([scene.path.name for scene in scenes])
    splits = np.full(len(scenes), "train")
    splits = hold_out_split(splits, names, "val", settings.validation_fraction)
    validation_indices = np.flatnonzero(splits == "val").tolist()
    manifest = {
        "format_version": 1,
        "recipe": settings.model_dump(mode="json"),
        "annotations_sha256": compute_sha256(Path(data)),
    }
    training_device = resolve_device(device)
    onnx_path = output_directory / ONNX_FILENAME
    with lock_directory(
        output_directory,
        lock_filename=LOCK_FILENAME,
        marker_names=[MANIFEST_FILENAME],
        temporary_patterns=[f".*{PARTIAL_SUFFIX}"],
        description="detector's training run",
    ):
        torch.manual_seed(settings.seed)
        network = build_detector(settings)
        _write_or_verify_manifest(output_directory / MANIFEST_FILENAME, manifest)
        if onnx_path.exists():
            return onnx_path
        weights_path = output_directory / WEIGHTS_FILENAME
        if not weights_path.exists():
            try:
                cache = SceneCache(scenes, output_directory / SCENE_CACHE_FILENAME)
                trainer = DetectorTrainer(
                    network, cache, validation_indices, settings, training_device
                )
                _run_training(trainer, output_directory, checkpoint_seconds)
            finally:
                (output_directory / SCENE_CACHE_FILENAME).unlink(missing_ok=True)
        (output_directory / CHECKPOINT_FILENAME).unlink(missing_ok=True)
        load_state_dict_strict(network.cpu(), load_file(weights_path), weights_path)
        validation_scenes = [scenes[index] for index in validation_indices]
        training_scenes = list(compress(scenes, splits == "train"))
        with write_file_atomically(onnx_path) as temporary_path:
            metrics = export_detector(network, validation_scenes, temporary_path)
            card = render_card(content, training_scenes, len(validation_scenes), settings, metrics)
            (output_directory / CARD_FILENAME).write_text(card, "utf-8")
    return onnx_path


def _run_training(trainer: DetectorTrainer, directory: Path, checkpoint_seconds: float) -> None:
    """Train from the checkpoint, if there is one. The weights file marks completion."""
    checkpoint_path = directory / CHECKPOINT_FILENAME
    if checkpoint_path.exists():
        trainer.restore_checkpoint(checkpoint_path)
    trainer.fit(checkpoint_path, checkpoint_seconds)
    trainer.save_checkpoint(checkpoint_path)
    with write_file_atomically(directory / METRICS_LOG_FILENAME) as temporary_path:
        temporary_path.write_text("".join(f"{json.dumps(row)}\n" for row in trainer.history))
    save_tensors(directory / WEIGHTS_FILENAME, trainer.average.state_dict())


def _load_recipe(path: StrPath | None) -> DetectorRecipe:
    values = {} if path is None else read_toml(Path(path))
    return DetectorRecipe.parse_values(values, f"recipe {path}")


def _write_or_verify_manifest(path: Path, manifest: dict[str, Any]) -> None:
    if not path.exists():
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text(json.dumps(manifest, indent=1))
    elif read_json(path) != manifest:
        raise PasserbyError(
            f"{path.parent} contains a run with another recipe or other annotations; "
            "repeat its arguments, or name a new directory"
        )


def read_scenes(content: Any, path: Path) -> list[AnnotatedScene]:
    with wrap_parse_errors("COCO", path):
        person_ids = {c["id"] for c in content["categories"] if c["name"].lower() == "person"}
        rows = defaultdict(list)
        for annotation in content["annotations"]:
            if annotation["category_id"] in person_ids:
                x, y, width, height = annotation["bbox"]
                is_crowd = annotation.get("iscrowd", 0)
                rows[annotation["image_id"]].append([x, y, x + width, y + height, is_crowd])
        if not rows or len(content["images"]) < 2:
            raise PasserbyError(f'{path}: needs at least 2 images, and boxes of category "person"')
        return [
            AnnotatedScene(
                path.parent / image["file_name"],
                (image["width"], image["height"]),
                np.array(rows[image["id"]], float).reshape(-1, 5),
            )
            for image in content["images"]
        ]


def build_detector(recipe: DetectorRecipe) -> PersonDetector:
    """Build the network on a timm backbone, without the wide layer that feeds its classifier."""
    name = recipe.backbone.rpartition("/")[2]
    source = {}
    if recipe.pretrained:
        directory = resolve_or_download(recipe.backbone, ["config.json", "model.safetensors"])
        source = {"file": str(directory / "model.safetensors")}
    with silence_loggers("timm"):  # It warns about the classifier's unused weights.
        backbone: Any = timm.create_model(
            name,
            pretrained=recipe.pretrained,
            pretrained_cfg_overlay=source,
            features_only=True,
            out_indices=(2, 3, 4),
        )
    if isinstance(backbone, timm.models.MobileNetV3Features):
        backbone.blocks[-1] = torch.nn.Identity()
    features = backbone.eval()(torch.zeros(1, 3, STRIDES[-1], STRIDES[-1]))
    widths = [level.shape[1] for level in features]
    config = backbone.pretrained_cfg
    backbone.train()
    if recipe.pretrained:
        _freeze_modules(backbone, recipe)
    return PersonDetector(backbone, widths, recipe.width, config["mean"], config["std"])


def _freeze_modules(backbone: torch.nn.Module, recipe: DetectorRecipe) -> None:
    """Fix the weights and the batch statistics of the recipe's `frozen_modules`."""
    modules = dict(backbone.named_modules())
    for name in recipe.frozen_modules:
        if name not in modules:
            top_level_names = [child_name for child_name, _ in backbone.named_children()]
            raise PasserbyError(
                f'frozen_modules has "{name}", which backbone={recipe.backbone} lacks; '
                f"set it to [] or to some of {format_truncated_list(top_level_names)}"
            )
        modules[name].eval().requires_grad_(False)
