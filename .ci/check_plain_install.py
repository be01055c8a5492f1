"""Checks that the plain install handles a scene and a video, without PyTorch."""

from importlib.util import find_spec
from pathlib import Path

import av
from PIL import Image

import passerby

ROOT = Path(__file__).parents[1]
FRAME_COUNT = 10


def write_video(path, images):
    with av.open(path, "w") as video:
        stream = video.add_stream("h264", rate=10, width=images[0].width, height=images[0].height)
        for frame in [*map(av.VideoFrame.from_image, images), None]:
            video.mux(stream.encode(frame))


assert find_spec("torch") is None
model = passerby.load()
scene = Image.open(ROOT / "tests/detection/photo.png").convert("RGB")
assert len(model.predict(scene)) == 1

write_video("scene.mp4", [scene] * FRAME_COUNT)
[person] = model.predict("scene.mp4")
assert (person.start, person.end) == (0, 1)
