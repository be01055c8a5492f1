"""The tracking benchmark, on a synthetic sequence in MOT16's layout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import synthetic_scenes

SCRIPT = Path(__file__).parents[2] / "benchmarks" / "tracking.py"
SEQUENCE_INFO = "[Sequence]\nframeRate=10\nimWidth=480\nimHeight=240\n"


@pytest.mark.slow
def test_tracking(tmp_path, detector):
    sequence = tmp_path / "mot" / "MOT16-00"
    (sequence / "img1").mkdir(parents=True)
    (sequence / "gt").mkdir()
    (sequence / "seqinfo.ini").write_text(SEQUENCE_INFO)
    ground_truth = []
    for frame in range(1, 21):
        left = 110 + 10 * frame
        synthetic_scenes.render_scene({0: (left, 120)}).save(sequence / f"img1/{frame:06}.png")
        ground_truth.append(f"{frame},1,{left},120,56,112,1,1,1")
        ground_truth.append(f"{frame},2,{420 - left},1,56,112,1,1,1")  # Not rendered.
        ground_truth.append(f"{frame},3,{left},1,56,112,0,7,1")  # Ignored.
    (sequence / "gt" / "gt.txt").write_text("\n".join(ground_truth))

    command = [sys.executable, SCRIPT, sequence.parent, "--cache", tmp_path / "cache"]
    detector_copy = Path(shutil.copy(detector, tmp_path))
    command += ["--min-score", "0.8", "--detector", detector_copy]
    for _ in range(2):
        result = subprocess.run(command, capture_output=True, text=True)
        detector_copy.unlink(missing_ok=True)  # The second run reads the cache.
        assert result.returncode == 0, result.stderr
        assert json.loads(result.stdout.splitlines()[-1]) == {
            "sequence": "total",
            "idf1": 66.7,
            "people": 2,
            "tracks": 1,
            "expected_crossings": [1, 1, 0, 0],
            "crossings": [1, 0, 0, 0],
        }
