"""`train` and `export` leave the calling process's global state unchanged."""

import ctypes
import random
import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import passerby
from passerby import PasserbyError
from passerby.exporters import api as export_module
from passerby.training.trainer import Trainer


def get_random_states():
    _, numpy_key, *numpy_position = np.random.get_state()
    torch_state = torch.initial_seed(), torch.get_rng_state().tolist()
    return random.getstate(), numpy_key.tolist(), numpy_position, torch_state


@pytest.fixture
def host_thread_count(monkeypatch):
    """Give the host three PyTorch threads, and Passerby a limit of one."""
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    monkeypatch.setenv("PASSERBY_THREADS", "1")
    yield 3
    torch.set_num_threads(original_count)


@pytest.mark.parametrize("is_interrupted", [False, True])
def test_train_restores_random_states_and_thread_count(
    small_table, tmp_path, monkeypatch, host_thread_count, is_interrupted
):
    thread_counts = set()
    run_step = Trainer.run_step

    def record_step(*arguments):
        thread_counts.add(torch.get_num_threads())
        loss = run_step(*arguments)
        if is_interrupted:
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(Trainer, "run_step", record_step)
    mallopt_calls = []
    monkeypatch.setattr(
        ctypes.CDLL, "mallopt", lambda *arguments: mallopt_calls.append(arguments), raising=False
    )
    torch.manual_seed(123)
    expected = get_random_states()
    with pytest.raises(KeyboardInterrupt) if is_interrupted else nullcontext():
        passerby.train(small_table, tmp_path, recipe="tiny", epochs=1, device="cpu")
    assert get_random_states() == expected
    assert thread_counts == {1}
    assert torch.get_num_threads() == host_thread_count
    assert not mallopt_calls


def test_export_restores_random_states_and_thread_count(
    small_table, tmp_path, monkeypatch, host_thread_count
):
    def consume_randomness_and_fail(*arguments):
        random.random()
        np.random.random()
        torch.rand(1)
        raise PasserbyError(f"thread count {torch.get_num_threads()}")

    run = passerby.train(small_table, tmp_path / "run", recipe="tiny", epochs=1, device="cpu")
    monkeypatch.setattr(export_module, "write_onnx", consume_randomness_and_fail)
    expected = get_random_states()
    with pytest.raises(PasserbyError, match="thread count 1"):
        passerby.export(run, tmp_path / "onnx")
    assert get_random_states() == expected
    assert torch.get_num_threads() == host_thread_count


@pytest.mark.slow
def test_the_command_prints_nothing_at_exit(small_table, tmp_path):
    arguments = ["train", small_table, "--recipe", "tiny", "--epochs", "1", "--out", tmp_path]
    result = subprocess.run(
        [sys.executable, "-m", "passerby", *arguments], capture_output=True, text=True, check=True
    )
    assert str(tmp_path) in result.stderr.splitlines()[-1]
