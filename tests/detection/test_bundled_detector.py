"""The bundled detector, on a real photo."""

from pathlib import Path

import factories
import numpy as np
from PIL import Image

import passerby
from passerby.detection.boxes import compute_iou
from passerby.detection.detector import BUNDLED_DETECTORS

PHOTO = Path(__file__).with_name("photo.png")
DRAWN_STREET = Path(__file__).parents[2] / "docs" / "street.png"
PERSON_BOX = np.array([[0, 62, 333, 512]])
"""Model-labelled."""


def test_it_is_small_and_its_card_states_the_terms():
    path = BUNDLED_DETECTORS["fast"]
    assert path.stat().st_size <= 8e6
    assert "non-commercial" in path.with_name("README.md").read_text("utf-8")


def test_it_is_the_default_and_finds_the_person():
    [person] = passerby.load().predict(PHOTO)
    assert compute_iou(np.array([person.box]), PERSON_BOX) > 0.6


def test_a_person_who_fills_the_frame_is_one_track(tmp_path):
    pixels = np.asarray(Image.open(PHOTO).convert("RGB"))
    frames = [np.roll(pixels, 2 * index, axis=1) for index in range(20)]
    factories.write_video(tmp_path / "near.mp4", frames)
    tracks = passerby.load().predict(tmp_path / "near.mp4", every=0)
    assert len(tracks) == 1


def test_the_drawn_street_of_the_readme_has_its_four_tops():
    people = passerby.load().predict(DRAWN_STREET)
    tops = [label for person in people for label in person.labels if label.startswith("upper_")]
    assert tops == ["upper_green", "upper_blue", "upper_red", "upper_white"]


def test_an_empty_scene_has_no_rows():
    assert len(passerby.load().predict(Image.new("RGB", (640, 480), "gray"))) == 0
