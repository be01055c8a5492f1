"""Distillation from labelled and unlabelled crops."""

import shutil

import factories
import numpy as np
import pytest

import passerby
from passerby import PasserbyError
from passerby.datasets.readers.image_directory import read_image_directory
from passerby.training import distillation
from passerby.training.trainer import Trainer

STUDENT = 'architecture = "pooled"\ntower = "tiny-resnet"\n'


@pytest.mark.slow
def test_unlabelled_crops_alone_teach_the_teachers_attributes(
    unipar_run, synthetic_table, tmp_path, cli
):
    crops = passerby.draw_pedestrians(tmp_path / "crops", people=150, seed=7).parent / "images"
    recipe, out = factories.write_recipe(tmp_path, "epochs = 12"), tmp_path / "student"
    result = cli(
        "distill", crops, "--teacher", unipar_run.directory, "--recipe", recipe, "--out", out
    )
    assert result.code == 0, result.err
    student, teacher = (passerby.load(model).manifest.get_head() for model in (out, unipar_run))
    assert (student.attributes, student.thresholds) == (teacher.attributes, teacher.thresholds)
    assert passerby.evaluate(synthetic_table, out)["auc"] > 85
    assert {path.name for path in out.glob("[!.]*")} == {
        p.name for p in unipar_run.directory.glob("[!.]*")
    }
    assert not (out / ".teacher-answers").exists()


def test_a_student_has_every_head_and_the_terms_of_a_bundled_teacher(small_table, tmp_path):
    factories.write_peta(tmp_path / "peta")
    recipe = factories.write_recipe(tmp_path, f"{STUDENT}epochs = 1\nbalance = true")
    data = [tmp_path / "peta", small_table]
    run = passerby.distill(data, tmp_path / "run", teacher="fast", recipe=recipe, test=True)
    student, teacher = passerby.load(run), passerby.load()
    assert student.attributes == teacher.attributes
    assert student.manifest.get_head("market1501") == teacher.manifest.get_head(
        "market1501"
    ).model_copy(update={"calibrated": False})
    assert {name: report["head"] for name, report in run.test.items()} == {
        "peta": "peta",
        "labels": "merged",
    }
    assert "no commercial use" in (run.directory / "README.md").read_text()


def test_held_out_images_and_their_copies_are_excluded(small_table, tmp_path):
    labelled = passerby.read_dataset(small_table)
    copies = shutil.copytree(small_table.parent / "images", tmp_path / "copies")
    expected = sorted(crop.media.name for crop in labelled.get_split("train").get_inputs())
    for directory in (small_table.parent / "images", copies):
        assert read_image_directory(directory, [labelled]).images == expected
    factories.write_market1501(tmp_path / "market")
    with pytest.raises(PasserbyError, match="no images to train on"):
        read_image_directory(tmp_path / "market/query", [])


def test_the_card_has_the_credit_and_terms_of_unlabelled_crops(unipar_run, tmp_path):
    crops = passerby.draw_pedestrians(tmp_path / "crops", people=10, seed=7).parent / "images"
    (crops / "credit.txt").write_text("Drawn by\r\nZoë.\r\n", "utf-8-sig")
    (crops / "terms.txt").write_text("Internal use only.")
    recipe = factories.write_recipe(tmp_path, f"{STUDENT}epochs = 1")
    run = passerby.distill(crops, tmp_path / "run", teacher=unipar_run, recipe=recipe)
    card = (run.directory / "README.md").read_text("utf-8")
    assert "- Drawn by Zoë. **Internal use only.**" in card


def test_a_resumed_run_reuses_the_cached_teacher_logits(
    unipar_run, small_table, tmp_path, monkeypatch
):
    def run_distillation(name):
        recipe = factories.write_recipe(tmp_path, f"{STUDENT}epochs = 2")
        return passerby.distill(small_table, tmp_path / name, teacher=unipar_run, recipe=recipe)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    uninterrupted = run_distillation("uninterrupted")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "save_checkpoint", raise_interrupt)
        run_distillation("interrupted")
    monkeypatch.setattr(distillation, "write_file_atomically", None)
    predictions = (
        passerby.load(r).predict(small_table.parent / "images")
        for r in (run_distillation("interrupted"), uninterrupted)
    )
    np.testing.assert_array_equal(*(people.probabilities for people in predictions))


def test_labels_that_the_teacher_lacks_are_refused(unipar_run, tmp_path, cli):
    factories.write_market1501(tmp_path / "market")
    (tmp_path / "t.csv").write_text(
        "image,tabard\n" + "".join(f"{p},{n % 2}\n" for n, p in enumerate(tmp_path.rglob("*.jpg")))
    )
    result = cli(
        "distill", tmp_path / "t.csv", "--teacher", unipar_run.directory, "--out", tmp_path / "o"
    )
    assert result.code == 2
    assert "none of the teacher's attributes" in result.err
