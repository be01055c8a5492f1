"""Each benchmark runs on tiny synthetic inputs and prints its fields. No timing is checked."""

import json
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import factories
import numpy as np
import pytest
import synthetic_scenes
import torch
from PIL import Image

import passerby
from passerby.embedding import encoders, onnx_conversion
from passerby.runtime.onnx_conversion import save_onnx

pytestmark = pytest.mark.slow
requires_openvino = pytest.mark.skipif(
    not find_spec("openvino"), reason="the baselines run on OpenVINO"
)

BENCHMARK_DIRECTORY = Path(__file__).parents[2] / "benchmarks"
SIGLIP_NAME = "maker/benchmark-siglip"
HELD_OUT_ATTRIBUTES = ["upperBodyPlaid", "footwearBoots"]
SCORE_FIELDS = {"mA", "f1_per_sample", "auc"}
COMPARISON_FIELDS = {
    "name",
    "per_second",
    "baseline",
    "baseline_per_second",
    "speedup",
    "speedup_range",
}
TINY_BASELINE_FLAGS = ["--baseline", "test_vit", "--matrix-side", 16, "--rounds", 1]


def run_benchmark(name, *arguments):
    """Return the JSON rows that the script prints."""
    command = [sys.executable, BENCHMARK_DIRECTORY / f"{name}.py", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def get_column(rows, field):
    return [row[field] for row in rows if field in row]


def assert_fields(rows, expected_fields):
    assert rows
    for row in rows:
        assert row.keys() == expected_fields


def assert_comparisons(rows, expected_names):
    comparisons = [row for row in rows if "speedup" in row]
    assert_fields(comparisons, COMPARISON_FIELDS)
    assert get_column(comparisons, "name") == expected_names


def train_one_epoch(data, directory, overrides):
    recipe = factories.write_recipe(directory, f"epochs = 1\n{overrides}")
    return passerby.train(data, directory / "run", recipe=recipe, device="cpu").directory


@pytest.fixture(scope="module")
def peta(tmp_path_factory):
    directory = tmp_path_factory.mktemp("peta")
    factories.write_peta(directory)
    return directory


@pytest.fixture(scope="module")
def market(tmp_path_factory):
    """Market-1501 with five frames per person on camera 0, so that each person has a clip."""
    directory = tmp_path_factory.mktemp("market")
    factories.write_market1501(directory)
    for path in sorted(directory.glob("bounding_box_*/0[01]??_c0s1_000001_00.jpg")):
        for frame_number in range(2, 6):
            frame_path = path.with_name(path.name.replace("000001", f"{frame_number:06d}"))
            factories.write_image(frame_path, 10 * int(path.name[:4]) + frame_number)
    return directory


@pytest.fixture(scope="module")
def crop_directory(market):
    return market / "bounding_box_train"


@pytest.fixture(scope="module")
def original_peta(tmp_path_factory):
    directory = tmp_path_factory.mktemp("original_peta")
    archive = directory / "TownCentre/archive"
    lines = []
    for person_id, labels in enumerate(factories.make_random_bits(24, 4)):
        for frame_index in range(5):
            seed = 2000 + 5 * person_id + frame_index
            factories.write_image(archive / f"{person_id}_{frame_index}.jpg", seed)
        names = np.array(factories.PETA_ATTRIBUTES[:4])[labels == 1]
        lines.append(" ".join([str(person_id), *names]))
    (archive / "Label.txt").write_text("\n".join(lines))
    return directory


@pytest.fixture(scope="module")
def siglip_model(peta, download_directory, tmp_path_factory):
    """A model with a small random SigLIP backbone, trained without `HELD_OUT_ATTRIBUTES`."""
    # The default recipe of --from freezes six blocks.
    factories.write_siglip(download_directory / SIGLIP_NAME, block_count=7)
    overrides = (
        f'tower = "{SIGLIP_NAME}"\ntext = "tower"\nask = 1\nleave_out = {HELD_OUT_ATTRIBUTES}'
    )
    return train_one_epoch(peta, tmp_path_factory.mktemp("siglip"), overrides)


@pytest.fixture(scope="module")
def kgpar_model(peta, tmp_path_factory):
    return train_one_epoch(peta, tmp_path_factory.mktemp("kgpar"), factories.KGPAR_RECIPE)


@pytest.fixture(scope="module")
def joint_output(peta, market, original_peta, tmp_path_factory):
    """The rows that joint.py prints, and the multimodal model that it trains."""
    directory = tmp_path_factory.mktemp("joint")
    recipe = factories.write_recipe(directory, "epochs = 4\nbatch_size = 4")
    flags = ["--recipe", recipe, "--out", directory]
    return run_benchmark("joint", peta, market, original_peta, *flags), directory / "joint"


@pytest.fixture(scope="module")
def intel_model(tmp_path_factory):
    """A random network with the input and output of Intel's model."""
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, (160, 80)), torch.nn.Sigmoid())
    path = tmp_path_factory.mktemp("intel") / "model.onnx"
    save_onnx(network, torch.zeros(1, 3, 160, 80), path, output_names=["453"])
    return path


@pytest.fixture(scope="module")
def phrase_backbone(download_directory):
    """The name of a small random SigLIP, which is also installed as the phrase encoders."""
    name = "maker/phrase-siglip"
    factories.write_siglip(download_directory / name)
    directory = download_directory / "encoders" / encoders.ENCODER_NAME
    directory.mkdir(parents=True)
    onnx_conversion.convert_image_encoder(download_directory / name, directory, (32, 16))
    onnx_conversion.convert_text_encoder(download_directory / name, directory)
    yield name
    shutil.rmtree(directory)


def write_yolo_scenes(directory, label_texts):
    (directory / "labels/train").mkdir(parents=True)
    (directory / "images/train").mkdir(parents=True)
    for index, text in enumerate(label_texts):
        pixels = np.random.default_rng(index).integers(0, 256, (200, 300, 3), np.uint8)
        Image.fromarray(pixels).save(directory / f"images/train/{index}.jpg")
        (directory / f"labels/train/{index}.txt").write_text(text)
    return directory


def test_phrase_encoders(phrase_backbone, tmp_path):
    box = "0.5 0.5 0.3 0.8"
    texts = [f"0 1 {box}\n0 {category} {box}" for category in (2, 28, 32, 33, 41, 77)]
    coco = write_yolo_scenes(tmp_path / "coco", texts)
    factories.write_pa100k(tmp_path / "pa100k", missing=0)
    flags = ["--cache", tmp_path, "--encoders", "public-32x16", "--backbone", phrase_backbone]
    rows = run_benchmark("phrase_encoders", coco, tmp_path / "pa100k", *flags)
    assert len(get_column(rows, "mAP")) == 2


def test_phrase_sheets(phrase_backbone, tmp_path):
    coco = write_yolo_scenes(tmp_path / "coco", ["0 0.5 0.5 0.3 0.8"] * 2)
    rows = run_benchmark("phrase_sheets", coco, "--keep", tmp_path)
    assert get_column(rows, "people") == [2]
    assert [len(scores) for scores in get_column(rows, "scores")] == [2] * 25
    assert (tmp_path / "analyst_queries.jpg").is_file()


def test_mixed_queries(phrase_backbone, tmp_path):
    factories.write_pa100k(tmp_path / "pa100k", missing=0)
    flags = ["--keep", tmp_path, "--baseline", phrase_backbone, "--min-relevant", 1]
    rows = run_benchmark("mixed_queries", tmp_path / "pa100k", *flags)
    assert get_column(rows, "images") == [3, 3]
    assert rows[0]["queries_with_a_free_phrase"] == rows[0]["queries"]
    assert rows[0]["ratio"] > 0


def test_embedding_cost(phrase_backbone, scene_video, detector):
    [row] = run_benchmark("embedding_cost", scene_video, "--detector", detector)
    assert row["tracks"] == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_large_catalog(phrase_backbone, tmp_path):
    rows = run_benchmark("large_catalog", "--rows", 100, "--keep", tmp_path)
    assert len(get_column(rows, "cpu_ms")) == 5
    assert len(get_column(rows, "server_peak_mb")) == 1


def test_every_script_has_a_smoke_test():
    sources = {path.stem: path.read_text() for path in BENCHMARK_DIRECTORY.glob("*.py")}
    script_names = [name for name, source in sources.items() if "__main__" in source]
    assert script_names
    test_sources = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    assert [name for name in script_names if f"def test_{name}(" not in test_sources] == []


def test_ablations(peta, tmp_path):
    graph = "graph = { gated = true, tau = 0.1, width = 32 }"
    recipe = factories.write_recipe(tmp_path, f'architecture = "kgpar"\n{graph}')
    variants = ["none", "both", "no-regions"]
    flags = ["--recipe", recipe, "--epochs", 1, "--seeds", 1, "--only", *variants]
    rows = run_benchmark("ablations", peta, *flags)
    runs, summaries = rows[:3], rows[3:]
    assert get_column(runs, "variant") == variants
    assert [sizes is None for sizes in get_column(runs, "hyperedges")] == [True, False, False]
    assert_fields(summaries, {"variant", "seeds", "val", "test", "unseen"})
    validation_means = [row["val"]["mA"][0] for row in summaries]
    assert validation_means == sorted((row["val"]["mA"] for row in runs), reverse=True)


def test_clips(market, joint_output, tmp_path):
    recipe = factories.write_recipe(tmp_path, "batch_size = 4")
    header, *rows = run_benchmark("clips", market, "--recipe", recipe, "--passes", 1)
    assert header.keys() == {"val", "test"}
    fused_rows = [row for row in rows if row["input"] == "fused"]
    assert get_column(fused_rows, "model") == ["pooled", "joint", "stem"]
    assert fused_rows[0].keys() >= {"val_mA", "mA", "gain", "gain_over_frames_model"}
    assert fused_rows[0]["cost"].keys() == {"time", "flops"}
    _, model = joint_output
    _, *model_rows = run_benchmark("clips", market, "--model", model)
    assert set(get_column(model_rows, "input")) == set(get_column(rows, "input"))


def test_events(peta, tmp_path):
    recipe = factories.write_recipe(tmp_path, "batch_size = 4")
    header, *rows = run_benchmark("events", peta, "--recipe", recipe, "--passes", 1)
    assert header["test"]["samples"] == header["test"]["people"]
    paired_rows = [row for row in rows if row["input"] == "image+events"]
    assert set(get_column(paired_rows, "light")) == {1, 0.06, 0.02, 0}
    assert paired_rows[0].keys() >= {"val_mA", "mA", "gain", "gain_over_rgb_model"}


def test_corruption_robustness(peta):
    rows = run_benchmark("corruption_robustness", peta, "--model", "fast")
    assert_fields(rows, {"model", "corruption"} | SCORE_FIELDS)
    assert len(set(get_column(rows, "corruption"))) == 6


def test_end_to_end_latency(peta, scene_video, detector):
    flags = ["--scale", 1e-5, "--detector", detector]
    header, *rows = run_benchmark("end_to_end_latency", peta, scene_video, *flags)
    assert header.keys() == {"cpu", "help_seconds"}
    subcommands = {case.split(",")[0] for case in get_column(rows, "case")}
    assert subcommands == {
        *["predict", "index", "explain", "search", "inspect"],
        *["eval", "graph", "distill", "train", "export"],
    }
    assert rows[0].keys() == {"case", "cli_seconds", "python_seconds", "http_seconds"}
    assert rows[-1].keys() == {"case", "cli_seconds", "peak_megabytes"}


def test_extension(peta, tmp_path):
    flags = ["--out", tmp_path, "--rounds", 1, "--attributes", *HELD_OUT_ATTRIBUTES]
    [row] = run_benchmark("extension", peta, *flags)
    assert row.keys() > {"seconds", "new_auc", "time_ratio"}
    assert row["old_auc"] == pytest.approx(row["old_auc_before"], abs=0.5)


def test_few_labels(peta, siglip_model, tmp_path):
    flags = ["--from", siglip_model, "--out", tmp_path, "--epochs", 1]
    rows = run_benchmark("few_labels", peta, *flags, "--attributes", *HELD_OUT_ATTRIBUTES)
    assert_fields(rows, {"initialization", "seconds"} | SCORE_FIELDS)
    assert get_column(rows, "initialization") == ["from", "pretrained"]


def test_gpu(crop_directory):
    flags = ["--device", "cpu", "--recipe", "tiny", "--no-compile", *TINY_BASELINE_FLAGS]
    sizes = ["--steps", 1, "--files", 4, "--batch-sizes", 2]
    rows = run_benchmark("gpu", crop_directory, *flags, *sizes)
    assert_comparisons(rows, ["network, batch 2", "files to rows", "training, batch 16"])
    assert len(get_column(rows, "utilization")) == 1


def test_graphs(peta, kgpar_model):
    rows = run_benchmark("graphs", peta, "--model", kgpar_model, "--rounds", 1)
    assert get_column(rows, "weights") == ["model.safetensors", "model.onnx"]
    assert_fields(get_column(rows, "batch_1"), {"images_per_second", "graphs"})
    assert len(get_column(rows, "max_difference_from_fp32")) == 2


def test_joint(joint_output):
    rows, _ = joint_output
    comparisons = set(get_column(rows, "comparison"))
    assert comparisons == {"peta", "peta, unseen", "market1501", "towncentre"}
    assert set(get_column(rows, "thresholds")) == {"0.45", "model"}
    assert rows[0].keys() >= {"joint", "alone", "difference", "difference_95", "samples", "people"}
    assert rows[0]["joint"].keys() >= {"mA", "mA_95"}


def test_prepare_scenes(tmp_path):
    root = tmp_path / "detection"
    voc_annotation = (
        "<annotation><size><width>480</width><height>240</height></size><object><name>person</name>"
        "<bndbox><xmin>96</xmin><ymin>60</ymin><xmax>144</xmax><ymax>180</ymax></bndbox>"
        "</object></annotation>"
    )
    label_files = {
        "voc2007/VOC2007/Annotations/000001.xml": voc_annotation,
        "voc2012/VOC2012/Annotations/000001.xml": voc_annotation,
        "voc2012/VOC2012/ImageSets/Main/trainval.txt": "000001",
        "coco_train/labels/train/000001.txt": "0 1 0.25 0.5 0.1 0.5",
        "widerperson/labels/train/000001.txt": "0 0.25 0.5 0.1 0.5",
    }
    for name, text in label_files.items():
        (root / name).parent.mkdir(parents=True)
        (root / name).write_text(text)
    for name in (
        *["voc2007/VOC2007/JPEGImages", "voc2012/VOC2012/JPEGImages"],
        *["coco_train/images/train", "widerperson/images/train"],
    ):
        (root / name).mkdir(parents=True)
        synthetic_scenes.render_scene({0: (92, 64)}).save(root / name / "000001.jpg")

    run_benchmark("prepare_scenes", root, "--out", tmp_path / "out")
    coco = json.loads((tmp_path / "out/annotations.json").read_text())
    assert_fields(coco["images"], {"id", "file_name", "width", "height"})
    assert get_column(coco["annotations"], "bbox") == [[96, 60, 48, 120]] * 4
    assert len(list(tmp_path.glob("out/crops/*.jpg"))) == 4
    assert "non-commercial" in (tmp_path / "out/crops/terms.txt").read_text()


def test_recordings(joint_output, tmp_path):
    _, model = joint_output
    passerby.simulate_events(factories.write_image(tmp_path / "a.png"), tmp_path / "a.npz")
    (tmp_path / "corrupt.npz").write_bytes(b"not an archive")
    valid_row, corrupt_row = run_benchmark("recordings", tmp_path, "--model", model)
    assert valid_row.keys() == {"file", "events", "decode_seconds", "labels"}
    assert corrupt_row.keys() == {"file", "error"}


@pytest.mark.usefixtures("siglip_model")
def test_search(market, tmp_path):
    flags = ["--keep", tmp_path, "--baseline", SIGLIP_NAME, "--images-per-person", 1]
    baseline_row, model_row = run_benchmark("search", market, *flags)
    assert baseline_row["images"] == 12
    assert len(baseline_row["baseline_mAP"]) == 3
    assert model_row.keys() == {"model", "mAP", "ratio"}


def test_serving(crop_directory):
    rows = run_benchmark("serving", crop_directory, "--rows", 100, "--rounds", 1)
    assert rows[0].keys() == {"indexed_per_second", "bytes_per_row"}
    assert get_column(rows, "rows")[0] >= 100
    assert get_column(rows, "route") == ["search", "search", "search", "counts"]
    assert_comparisons(rows, ["HTTP, 1 per request", "HTTP, 8 per request"])


def test_street_agreement(tmp_path):
    sequence = tmp_path / "MOT16-00"
    (sequence / "img1").mkdir(parents=True)
    (sequence / "gt").mkdir()
    ground_truth = []
    for frame in range(1, 5):
        synthetic_scenes.render_scene({0: (110, 120)}).save(sequence / f"img1/{frame:06}.png")
        ground_truth.append(f"{frame},1,110,120,56,112,1,1,1")
        ground_truth.append(f"{frame},2,110,120,56,112,1,1,0.5")  # Too occluded.
        ground_truth.append(f"{frame},3,110,120,20,40,1,1,1")  # Too small.
    (sequence / "gt" / "gt.txt").write_text("\n".join(ground_truth))

    [row] = run_benchmark("street_agreement", tmp_path, "--reference", "fast")
    assert (row["crops"], row["upper_color"], row["lower_color"]) == (2, 100, 100)


@requires_openvino
def test_throughput(peta, crop_directory, siglip_model, intel_model):
    models = ["--model", siglip_model, "--int8", "fast", "--intel", intel_model]
    sizes = ["--full-recipe", "tiny", "--cpu-recipe", "tiny", "--files", 2, "--batch-size", 2]
    rows = run_benchmark("throughput", peta, crop_directory, *models, *sizes, *TINY_BASELINE_FLAGS)
    expected_names = [
        *["fast, files to rows", "fast, files to rows", "one crop, cold start"],
        *["inference, int8", "inference, PyTorch", "training step", "mean step, CPU recipe"],
    ]
    assert_comparisons(rows, expected_names)


@requires_openvino
def test_tradeoff(peta, intel_model, tmp_path):
    plot_path = tmp_path / "plot.png"
    flags = ["--intel", intel_model, "--out", plot_path, "--files", 2, "--rounds", 1]
    header, *rows = run_benchmark("tradeoff", peta, "--model", "fast", *flags)
    assert len(header["lcnet_per_second"]) == 3
    assert_fields(rows, {"model", "per_second"} | SCORE_FIELDS)
    assert get_column(rows, "model") == ["fast", "Intel crossroad-0230"]
    with Image.open(plot_path) as plot:
        assert plot.format == "PNG"


def test_transfer(market):
    [row] = run_benchmark("transfer", market, "--model", "fast")
    assert row.keys() >= {"model", "is_training_dataset", "samples", "mA", "auc"}
    assert len(row["mA_per_attribute"]) == len(row["auc_per_attribute"]) == 6


def write_random_detector(directory):
    import transformers

    torch.manual_seed(0)
    config = transformers.YolosConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        image_size=[64, 64],
        patch_size=32,
        num_detection_tokens=4,
        id2label={0: "person"},
    )
    transformers.YolosForObjectDetection(config).save_pretrained(directory)
    (directory / "preprocessor_config.json").write_text('{"do_normalize": false}')
    return directory


def test_video_indexing(scene_video, detector, tmp_path):
    reference = write_random_detector(tmp_path / "reference")
    flags = ["--frames", 2, "--reference", reference, "--keep", tmp_path / "cache"]
    [row] = run_benchmark("video_indexing", scene_video, *flags, "--detector", detector)
    assert row.keys() == {
        *["video", "realtime_factor", "tracks", "seconds", "peak_mebibytes"],
        *["reference_boxes", "recall", "precision"],
    }
    assert row["tracks"] == 2


def test_zero_shot(peta, siglip_model):
    [row] = run_benchmark("zero_shot", peta, "--model", siglip_model, "--baseline", SIGLIP_NAME)
    assert row.keys() >= {"people", "auc", "baseline_auc"}
    assert len(row["baseline_auc_per_prompt"]) == 6
    assert len(row["auc_per_phrase"]) == len(row["baseline_auc_per_phrase"]) == 2


def test_visibility(peta):
    rows = run_benchmark("visibility", peta, "--split", "test", "--samples", 4, "--copies", 4)
    gray_rows = [row for row in rows if row.get("input") == "gray"]
    assert get_column(gray_rows, "monochrome_percent") == [100] * 3
    assert len(get_column(rows, "gender_accuracy")) == 3
    assert rows[-1].keys() == {"check_microseconds", "model_microseconds"}
