"""The `passerby` command: argument parsing and printing only."""

import atexit
import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from passerby.cli import commands
from passerby.cli.parser import build_parser
from passerby.cli.terminal import StderrHandler
from passerby.errors import PasserbyError
from passerby.utils.dependencies import has_extra
from passerby.utils.logging import logger


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. Return 0, 1 if some inputs failed, 2 on an error, or 130 after Ctrl-C."""
    options = vars(build_parser().parse_args(argv))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names may not be encodable.
    handler = StderrHandler()
    host_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # A library's handler on the root logger would duplicate each line.
    try:
        if argv is None:  # With `argv`, the caller owns the process.
            _configure_process(options)
        failure_count = options.pop("command")(**options)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader closed the pipe, as `| head` does.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (PasserbyError, OSError) as error:
        logger.error("Error: %s", error)
        return 2
    except KeyboardInterrupt:
        logger.error("Interrupted")
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(host_level)
        logger.propagate = True
    return 1 if failure_count else 0


def _configure_process(options: dict[str, Any]) -> None:
    """Apply the optimizations that affect the whole process and cannot be undone."""
    atexit.register(_skip_final_collection)
    if _uses_torch(options):
        from passerby.utils.device import configure_malloc

        configure_malloc()
    if options["command"] is commands.run_search and has_extra("catalog"):
        from passerby.catalog.startup import initialize_without_pandas

        initialize_without_pandas()


def _skip_final_collection() -> None:
    """Save about 50 ms at exit, except with PyTorch, whose Triton would report leaked objects."""
    if "torch" not in sys.modules:
        gc.freeze()


def _uses_torch(options: dict[str, Any]) -> bool:
    """Return whether the command trains, or runs a local model whose weights are not ONNX."""
    training_commands = (commands.run_train, commands.run_distill, commands.run_train_detector)
    if options["command"] in training_commands:
        return has_extra("train")
    if not options.get("model"):
        return False
    from passerby.artifacts.resolve import BUNDLED_MODELS

    model_directory = Path(BUNDLED_MODELS.get(options["model"], options["model"]))
    return any(model_directory.glob("*.safetensors")) and has_extra("train")
