"""The documentation's commands, code and links, exactly as written.

`sh` and `python` blocks are executed. `bash` blocks need real data, so they are only parsed.
"""

import json
import re
import shlex
import shutil
import tomllib
from pathlib import Path

import factories
import numpy as np
import pytest
import synthetic_scenes
from PIL import Image

from passerby.cli.parser import build_parser
from passerby.detection.detector import Detector
from passerby.training.recipe import BUILT_IN_RECIPES, Recipe, load_recipe

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [README, *DOCS]


def find_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def parse_commands(page, language, program="passerby"):
    """Return the arguments of each call of `program`, including those in [optional] brackets."""
    text = "".join(find_code_blocks(page, language)).replace("\\\n", "")
    lines = re.findall(rf"(?:^|/|-m ){program} (.*)", text, re.MULTILINE)
    return [shlex.split(re.sub(r"[\[\]]", "", line), comments=True) for line in lines]


def run_code_blocks(page, cli):
    for command in parse_commands(page, "sh"):
        result = cli(*command)
        assert result.code == 0, (command, result.err)
    for code in find_code_blocks(page, "python"):
        exec(code, {})


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text().lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.mark.slow
def test_readme_trains_evaluates_exports_and_predicts(cli, tmp_path, monkeypatch):
    for name in ("examples", "docs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    run_code_blocks(README, cli)
    assert len(Path("drawn.jsonl").read_text().splitlines()) == 600
    report = cli("eval", "drawn/labels.csv", "--predictions", "drawn.jsonl", "--json").json()
    assert report["mA"] > 85


@pytest.fixture(scope="module")
def docs_workspace(
    synthetic_table,
    unipar_run,
    lora_run,
    multimodal_run,
    tracklet_table,
    scene_video,
    tmp_path_factory,
):
    """A directory with a synthetic version of every file that the pages name."""
    directory = tmp_path_factory.mktemp("workspace")
    shutil.copytree(synthetic_table.parent, directory, dirs_exist_ok=True)
    for name, run in {"mine": unipar_run, "adapted": lora_run, "all": multimodal_run}.items():
        shutil.copytree(run.directory, directory / "runs" / name)

    crop_names = ["a.jpg", "crops/b.jpg", *(f"unlabelled/{index}.png" for index in range(9))]
    for seed, name in enumerate([*crop_names, "person.jpg"]):
        factories.write_image(directory / name, seed)

    frame_directory = shutil.copytree(tracklet_table.parent / "0", directory / "frames")
    frames = [np.asarray(Image.open(path)) for path in sorted(frame_directory.iterdir())]
    factories.write_video(directory / "walk.mp4", frames)
    shutil.copy(tracklet_table.parent / "0.npz", directory / "walk.npz")

    for name in ("photos", "footage/monday"):
        (directory / name).mkdir(parents=True)
    for name in ("street.jpg", "photos/street.jpg"):
        synthetic_scenes.render_scene({0: (9, 9)}).save(directory / name)
    for name in ("street.mp4", "footage/monday/gate.mp4"):
        shutil.copy(scene_video, directory / name)
    box = [9, 9, synthetic_scenes.WIDTH, synthetic_scenes.HEIGHT]
    coco = {
        "images": [{"id": 1, "file_name": "street.jpg"}],
        "annotations": [{"image_id": 1, "bbox": box}],
    }
    (directory / "coco.json").write_text(json.dumps(coco))
    return directory


def create_page_parameter(page):
    """Mark a page whose commands download SigLIP 2."""
    commands = "".join(find_code_blocks(page, "sh"))
    needs_download = "--embed" in commands or "--model accurate" in commands
    return pytest.param(page, id=page.stem, marks=[pytest.mark.network] if needs_download else [])


@pytest.mark.parametrize(
    "page", [create_page_parameter(page) for page in DOCS if find_code_blocks(page, "sh")]
)
def test_code_blocks_run(page, docs_workspace, detector, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(docs_workspace, tmp_path / "workspace"))
    monkeypatch.setattr("passerby.detection.config.open_detector", lambda *_: Detector(detector))
    assert parse_commands(page, "sh")
    run_code_blocks(page, cli)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_commands_that_need_real_data_parse(page):
    for command in parse_commands(page, "bash"):
        arguments = build_parser().parse_args(command)
        recipe = getattr(arguments, "recipe", "tiny")
        load_recipe(recipe if recipe in BUILT_IN_RECIPES else ROOT / recipe)
    for script, *arguments in parse_commands(page, "bash", "python"):
        source = (ROOT / script).read_text()
        if "modality_study" in source:  # It defines the flags that its scripts have in common.
            source += (ROOT / "benchmarks/modality_study.py").read_text()
        flags = [argument for argument in arguments if argument.startswith("--")]
        assert all(f'"{flag}"' in source for flag in flags), script


def test_documented_recipes_load_and_extras_exist(tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for page in PAGES:
        for recipe in find_code_blocks(page, "toml"):
            (tmp_path / "recipe.toml").write_text(recipe)
            load_recipe(tmp_path / "recipe.toml")
        for extras in re.findall(r'"\.\[([a-z,]+)\]"', page.read_text()):
            assert set(extras.split(",")) <= project["optional-dependencies"].keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_resolve_to_files_headings_and_symbols(page):
    for label, path, anchor in re.findall(r"\[([^\]]*)\]\(([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target)
        if target.suffix == ".py":
            for symbol in label.strip("`").split("."):
                assert re.search(rf"(class|def) {symbol}\b|\n{symbol} =", target.read_text()), label


def test_every_recipe_key_is_documented():
    text = "".join(
        (ROOT / f"docs/{stem}.md").read_text() for stem in ("training", "kgpar", "media")
    )
    keys = []
    for name, value in Recipe().model_dump().items():
        is_section = isinstance(value, dict) and value
        keys += list(value) if is_section else [name]
    assert [key for key in keys if not re.search(rf"`(\w*\.)?{key}`", text)] == []
