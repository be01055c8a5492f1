"""Build the detector's training set, and the unlabelled crops for distillation.

DETECTION holds voc2007/VOC2007, voc2012/VOC2012, coco_train and widerperson; the last two have
images/train and labels/train. The output has images/, annotations.json in COCO's format, and
crops/. An existing annotations.json is reused.
"""

import argparse
import json
import xml.etree.ElementTree as ElementTree
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from passerby.detection.boxes import compute_areas, compute_intersections, crop_box

CREDIT = (
    "COCO (T.-Y. Lin et al., 2014), Pascal VOC 2007 and 2012 (M. Everingham et al., 2010) "
    "and WiderPerson (S. Zhang et al., 2019)."
)
TERMS = (
    "COCO's labels are CC BY 4.0; its photos and VOC's are under Flickr's terms; "
    "WiderPerson is for non-commercial research only."
)
MAX_SIDE = {"voc2007": 512, "voc2012": 512, "coco": 512, "widerperson": 704}
WEBP_QUALITY = 55
COCO_PERSON = 1
COCO_MAX_BOXES = 14
"""COCO boxes at most 13 people singly, so a 14th box is a crowd region."""
NEGATIVE_STRIDE = 2
"""Every second COCO image without people is kept."""
MIN_CROP_HEIGHT = 80
MIN_CROP_ASPECT = 1.8
MAX_CROP_OVERLAP = 0.5


class Scene(NamedTuple):
    dataset: str
    path: Path
    boxes: np.ndarray
    """Rows of x1, y1, x2, y2, as fractions of the image's size."""
    is_crowd: np.ndarray


def read_voc(dataset, directory, image_ids):
    for image_id in image_ids:
        root = ElementTree.parse(directory / "Annotations" / f"{image_id}.xml").getroot()
        size = [float(root.findtext(f"size/{side}")) for side in ("width", "height")]
        # Direct children only: heads, hands and feet are nested inside their person.
        people = [entry for entry in root.findall("object") if entry.findtext("name") == "person"]
        corners = ("xmin", "ymin", "xmax", "ymax")
        boxes = [[float(entry.findtext(f"bndbox/{key}")) for key in corners] for entry in people]
        if boxes:
            path = directory / "JPEGImages" / f"{image_id}.jpg"
            yield Scene(dataset, path, np.array(boxes) / (size * 2), np.zeros(len(boxes), bool))


def read_yolo_rows(path, column_count):
    return np.array(path.read_text().split(), float).reshape(-1, column_count)


def convert_to_corners(rows):
    centers, sizes = rows[:, -4:-2], rows[:, -2:]
    return np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1)


def read_coco(directory):
    for index, label_path in enumerate(sorted((directory / "labels/train").glob("*.txt"))):
        rows = read_yolo_rows(label_path, 6)
        boxes = convert_to_corners(rows[rows[:, 1] == COCO_PERSON])
        is_crowd = np.zeros(len(boxes), bool)
        if len(boxes) >= COCO_MAX_BOXES:
            is_crowd[compute_areas(boxes).argmax()] = True
        path = directory / "images/train" / f"{label_path.stem}.jpg"
        if path.exists() and (len(boxes) or index % NEGATIVE_STRIDE == 0):
            yield Scene("coco", path, boxes, is_crowd)


def read_widerperson(directory):
    for path in sorted((directory / "images/train").glob("[0-9]" * 6 + ".jpg")):
        boxes = convert_to_corners(read_yolo_rows(directory / f"labels/train/{path.stem}.txt", 5))
        with Image.open(path) as image:
            sizes = (boxes[:, 2:] - boxes[:, :2]) * image.size
        aspects = sizes[:, 0] / sizes[:, 1].clip(1)
        contained_counts = (compute_intersections(boxes, boxes) > 0.8 * compute_areas(boxes)).sum(
            axis=1
        ) - 1
        is_crowd = (aspects > 1) | ((aspects > 0.6) & (contained_counts >= 2))
        yield Scene("widerperson", path, boxes, is_crowd)


def read_scenes(root):
    voc2007 = root / "voc2007/VOC2007"
    voc2012 = root / "voc2012/VOC2012"
    voc2007_ids = sorted(path.stem for path in voc2007.glob("JPEGImages/00*.jpg"))
    voc2012_ids = (voc2012 / "ImageSets/Main/trainval.txt").read_text().split()
    yield from read_voc("voc2007", voc2007, voc2007_ids)
    yield from read_voc("voc2012", voc2012, voc2012_ids)
    yield from read_coco(root / "coco_train")
    yield from read_widerperson(root / "widerperson")


def write_image(scene, output_directory):
    file_name = f"images/{scene.dataset}-{scene.path.stem}.webp"
    with Image.open(scene.path) as image:
        image.thumbnail((MAX_SIDE[scene.dataset],) * 2, Image.Resampling.BILINEAR)
        image.convert("RGB").save(output_directory / file_name, quality=WEBP_QUALITY, method=2)
        return {"file_name": file_name, "width": image.width, "height": image.height}


def write_annotations(root, output_directory, pool):
    (output_directory / "images").mkdir(parents=True, exist_ok=True)
    scenes = list(read_scenes(root))
    images = pool.map(partial(write_image, output_directory=output_directory), scenes, chunksize=64)
    content = {
        "info": {"contributor": CREDIT},
        "licenses": [{"id": 1, "name": TERMS}],
        "categories": [{"id": 1, "name": "person"}],
        "images": [],
        "annotations": [],
    }
    for image_id, (scene, image) in enumerate(zip(scenes, images, strict=True)):
        content["images"].append({"id": image_id, **image})
        boxes = scene.boxes * ([image["width"], image["height"]] * 2)
        boxes[:, 2:] -= boxes[:, :2]
        for box, is_crowd in zip(boxes.round(1).tolist(), scene.is_crowd, strict=True):
            content["annotations"].append(
                {"image_id": image_id, "category_id": 1, "bbox": box, "iscrowd": int(is_crowd)}
            )
    (output_directory / "annotations.json").write_text(json.dumps(content))


def write_crops(file_name, boxes, output_directory, max_count):
    """Crop each person who is tall enough and not mostly covered by a nearer person's box."""
    boxes = np.array(boxes)
    widths, heights = boxes[:, 2].copy(), boxes[:, 3].copy()
    boxes[:, 2:] += boxes[:, :2]
    is_behind = boxes[:, 3, None] < boxes[:, 3]
    covered_areas = (compute_intersections(boxes, boxes) * is_behind).max(axis=1)
    selected = (heights >= MIN_CROP_HEIGHT) & (heights >= MIN_CROP_ASPECT * widths)
    selected &= covered_areas <= MAX_CROP_OVERLAP * compute_areas(boxes)
    with Image.open(output_directory / file_name) as image:
        for index in np.flatnonzero(selected)[:max_count]:
            path = output_directory / "crops" / f"{Path(file_name).stem}-{index}.jpg"
            crop_box(image, boxes[index], expand=True).save(path, quality=95)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detection", type=Path, metavar="DETECTION")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--crops-per-scene", type=int, default=1, metavar="N")
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        if not (arguments.out / "annotations.json").exists():
            write_annotations(arguments.detection, arguments.out, pool)
        if not arguments.crops_per_scene:
            return
        content = json.loads((arguments.out / "annotations.json").read_text())
        boxes_by_file = {}
        for annotation in content["annotations"]:
            if not annotation["iscrowd"]:
                file_name = content["images"][annotation["image_id"]]["file_name"]
                boxes_by_file.setdefault(file_name, []).append(annotation["bbox"])
        (arguments.out / "crops").mkdir(exist_ok=True)
        (arguments.out / "crops/credit.txt").write_text(CREDIT, "utf-8")
        (arguments.out / "crops/terms.txt").write_text(TERMS, "utf-8")
        write = partial(
            write_crops, output_directory=arguments.out, max_count=arguments.crops_per_scene
        )
        list(pool.map(write, boxes_by_file, boxes_by_file.values(), chunksize=64))


if __name__ == "__main__":
    main()
