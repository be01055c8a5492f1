"""The detection benchmark, on synthetic scenes in the layouts of MOT16 and COCO."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import synthetic_scenes

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "detection.py"


@pytest.mark.slow
def test_detection(tmp_path, detector, crops, scene_video):
    files = {
        "mot16/00/gt/gt.txt": "1,1,212,64,56,112,1,1,1\n1,2,9,9,56,112,1,1,0.1\n1,3,9,9,9,9,1,1,1",
        "coco_val/labels/val/1.txt": f"0 0.5 0.5 {56 / 480} {112 / 240}",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    for name in ("mot16/00/img1/1.png", "coco_val/images/val/1.jpg"):
        (tmp_path / name).parent.mkdir(parents=True)
        synthetic_scenes.render_scene({2: (212, 64)}).save(tmp_path / name, quality=100)
    options = ["--detector", detector, "--baseline", detector, "--crops", crops[0].parent]
    options += ["--photo", tmp_path / name, "--video", scene_video, "--rounds", "1"]
    command = [sys.executable, SCRIPT, tmp_path, "--frames", "1", *options]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    _, *rows, photo_row, video_row = map(json.loads, result.stdout.splitlines())
    assert photo_row["speedup"] == 1
    assert video_row["realtime_factor"] == pytest.approx(8 / video_row["seconds"], abs=0.1)
    assert [(row["suite"], row["people"], row["found"], row["ap50"]) for row in rows] == [
        ("mot16", 2, 1, 50.5),  # 51 of the 101 recall levels.
        ("coco", 1, 1, 100),
        ("coco-auto", 1, 1, 100),
        ("full", 2, 1, 50.5),
        ("collage", 120, 0, 0),
    ]
