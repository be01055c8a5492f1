"""The argument parser. Each option is a keyword of the Python function that its command calls."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from passerby import __version__
from passerby.cli import commands, count_command, label_command, search_output

AddArgument = Callable[..., object]

DATA_HELP = (
    "a table, a labeling tool's export, class directories or a benchmark; "
    "PATH@columns=A,B selects columns"
)
MODEL_CHOICES = "fast, accurate, a model directory or a hub id"
MODEL_HELP = f"{MODEL_CHOICES} (default: fast)"
DEVICE_HELP = "auto, cpu, cuda, cuda:N or mps (default: auto)"
DETECTOR_HELP = "fast, a transformers hub id or directory, or an .onnx file (default: fast)"
CATALOG_HELP = "a directory written by index"
NEW_DIRECTORY_HELP = "a new or empty output directory"
ALL_ATTRIBUTES_HELP = "use every labeled attribute, not only a benchmark's published subset"
RECIPE_DIRECTORY = Path(__file__).parents[1] / "training" / "recipes"


class RedactingParser(argparse.ArgumentParser):
    """Redacts credentials in errors, since argparse echoes a rejected argument such as a URL."""

    def error(self, message: str) -> NoReturn:
        from passerby.media.live_stream import redact_credentials

        super().error(re.sub(r"\S+:/\S+", lambda match: redact_credentials(match[0]), message))


class StoreTuple(argparse.Action):
    """Stores the option's values as a tuple instead of a list."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        setattr(namespace, self.dest, tuple(values))


def build_parser() -> argparse.ArgumentParser:
    parser = RedactingParser(
        prog="passerby",
        description="Recognize the attributes of people in images and video, and train on your "
        "own labels.",
    )
    parser.add_argument("--version", action="version", version=f"passerby {__version__}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    subcommands: dict[str, tuple[Callable[..., int], Callable[[AddArgument], None]]] = {
        "predict": (commands.run_predict, _add_predict_options),
        "index": (commands.run_index, _add_index_options),
        "search": (commands.run_search, _add_search_options),
        "count": (count_command.run_count, count_command.add_count_options),
        "serve": (commands.run_serve, _add_serve_options),
        "label": (label_command.run_label, _add_label_options),
        "inspect": (commands.run_inspect, _add_inspect_options),
        "train": (commands.run_train, _add_train_options),
        "distill": (commands.run_distill, _add_distill_options),
        "train-detector": (commands.run_train_detector, _add_train_detector_options),
        "eval": (commands.run_evaluate, _add_evaluate_options),
        "export": (commands.run_export, _add_export_options),
        "explain": (commands.run_explain, _add_explain_options),
        "graph": (commands.run_graph, _add_graph_options),
        "sample": (commands.run_sample, _add_sample_options),
    }
    for name, (command, add_options) in subcommands.items():
        # An omitted option is not passed, so its default is defined only in the Python API.
        subparser = subparsers.add_parser(
            name,
            help=command.__doc__,
            description=command.__doc__,
            argument_default=argparse.SUPPRESS,
        )
        subparser.set_defaults(command=command)
        add_options(subparser.add_argument)
    return parser


def _add_predict_options(add: AddArgument) -> None:
    _add_input_options(add)
    _add_pipeline_options(add)
    add("--draw", metavar="DIR", help="write each input, annotated, to this new directory")
    add(
        "--draw-attribute",
        dest="draw_attributes",
        action="append",
        metavar="NAME",
        help="with --draw, show only this attribute; may be repeated",
    )
    add("--blur", action="store_true", help="with --draw, pixelate heads")
    add("--out", metavar="F", help="write .jsonl, .csv, .parquet or .txt (MOT text), not the table")
    add("--json", dest="as_json", action="store_true", help="print JSON Lines instead of the table")


def _add_index_options(add: AddArgument) -> None:
    _add_input_options(add, f"{MODEL_CHOICES} (default: the catalog's model; fast for a new one)")
    _add_pipeline_options(add)
    add("--out", required=True, metavar="CATALOG", help="a new directory, or a catalog to update")
    add("--remove", action="store_true", help="remove the sources and their thumbnails")
    add("--prune", action="store_true", help="remove the sources whose files no longer exist")
    add("--rescore", action="store_true", help="re-score all rows with another model or attributes")
    add("--embed", action="store_true", help="store embeddings, so that search takes any phrase")
    add("--blur", action="store_true", help="pixelate heads in all that is stored or shown")
    add("--start-time", metavar="TIME", help="when the one source was recorded (2027-01-04T14:30)")
    add("--ray", nargs="?", const="local", metavar="ADDRESS", help="run on local or remote Ray")


def _add_search_options(add: AddArgument) -> None:
    add("catalog", metavar="CATALOG", help=CATALOG_HELP)
    add("query", nargs="*", metavar="QUERY", help='such as "woman, red top, backpack, no hat"')
    add("--limit", type=int, metavar="N", help="the maximum number of results (default: 20)")
    add("--offset", type=int, metavar="N", help="skip the first N results")
    add("--like", metavar="IMAGE_OR_ID", help="rank by similarity to this person's attributes")
    add("--model", metavar="M", help="the model for --like's image (default: the catalog's)")
    add("--source", metavar="TEXT", help="only sources whose path contains TEXT")
    add("--after", metavar="T", help="an offset into the video (1:30) or a date (2027-01-04T14:30)")
    add("--before", metavar="T", help="an offset or a date, as for --after")
    add("--json", dest="as_json", action="store_true", help="print JSON Lines")
    search_output.add_output_options(add)


def _add_serve_options(add: AddArgument) -> None:
    add("--catalog", metavar="C", help=CATALOG_HELP)
    add("--model", metavar="M", help=MODEL_HELP)
    add("--detector", metavar="D", help=DETECTOR_HELP)
    add("--host", metavar="ADDRESS", help="127.0.0.1 by default; another address needs a token")
    add("--port", type=int, metavar="N", help="the port; 0 selects a free one (default: 8000)")
    add("--token", metavar="T", help="the token that clients must send (default: $PASSERBY_TOKEN)")
    add("--blur", action="store_true", help="pixelate heads in every image and clip that is served")
    add("--device", help=DEVICE_HELP)


def _add_label_options(add: AddArgument) -> None:
    label_command.add_label_options(add)
    _add_detection_options(add, default_interval=1)


def _add_inspect_options(add: AddArgument) -> None:
    add("data", metavar="DATA", help=DATA_HELP)
    add("--decode-all", action="store_true", help="decode every sample, even of more than 100,000")
    add("--json", dest="as_json", action="store_true", help="print JSON")


def _add_train_options(add: AddArgument) -> None:
    add("data", nargs="+", metavar="DATA", help=DATA_HELP)
    add("--from", dest="from_model", metavar="M", help="add to this model, such as fast")
    add(
        "--replace-attributes",
        action="store_true",
        help="with --from, predict only DATA's attributes, and not also the model's",
    )
    _add_run_options(add)


def _add_distill_options(add: AddArgument) -> None:
    add("data", nargs="+", metavar="DATA", help="as for train, or a directory of unlabeled crops")
    add("--teacher", required=True, metavar="M", help="accurate, a model directory or a hub id")
    add("--from", dest="from_model", metavar="M", help="fine-tune this model, such as fast")
    _add_run_options(add)


def _add_evaluate_options(add: AddArgument) -> None:
    add("data", metavar="DATA", help=DATA_HELP)
    add("--model", metavar="M", help=MODEL_HELP)
    add("--predictions", metavar="F", help="score a file in predict's format instead of a model")
    add("--compare", metavar="M", help="also score this model, side by side")
    add("--report", metavar="F", help="write an .html report, with images of the worst errors")
    add("--card", action="store_true", help="store the metrics in the model directory's card")
    add("--modality", help="use only image, video, events, image+events or video+events")
    add("--split", choices=("train", "val", "test", "all"), help="the split (default: test)")
    add(
        "--threshold",
        type=float,
        metavar="P",
        help="predict every attribute whose probability exceeds P, ignoring exclusive groups",
    )
    add("--all-attributes", action="store_true", help=ALL_ATTRIBUTES_HELP)
    add("--head", metavar="NAME", help="score this head of the model")
    add("--json", dest="as_json", action="store_true", help="print JSON")
    add("--device", help=DEVICE_HELP)


def _add_train_detector_options(add: AddArgument) -> None:
    add("data", metavar="DATA", help="a COCO annotation file")
    add("--out", required=True, metavar="DIR", help="the run's directory")
    add("--recipe", metavar="F", help="a TOML file that overrides the default settings")
    add("--device", help=DEVICE_HELP)


def _add_export_options(add: AddArgument) -> None:
    add("model", metavar="M", help="a model directory or a hub id")
    add("--out", required=True, metavar="DIR", help=NEW_DIRECTORY_HELP)
    add("--int8", action="store_true", help="quantize to int8, for speed; needs --data")
    add(
        "--difference",
        action="store_true",
        help="instead of ONNX, store the weights' difference from the pretrained backbone",
    )
    add("--data", nargs="+", metavar="DATA", help="the training data, to calibrate and check int8")
    add("--max-loss", type=float, metavar="POINTS", help="the mA that int8 may lose (default: 0.5)")
    add("--split", choices=("val", "test"), help="the split that measures it (default: val)")
    add("--leave-out", nargs="+", metavar="NAME", help="remove these attributes from the model")


def _add_explain_options(add: AddArgument) -> None:
    _add_input_options(add)
    add("--out", required=True, metavar="DIR", help=NEW_DIRECTORY_HELP)
    add(
        "--attribute",
        dest="attributes",
        action="append",
        metavar="NAME",
        help="explain this attribute instead of each person's labels; may be repeated",
    )


def _add_graph_options(add: AddArgument) -> None:
    add("data", metavar="DATA", help=DATA_HELP)
    add("--out", required=True, metavar="F", help="an .html page or a .json file")
    add("--pictures", action="store_true", help="embed training images of people in the page")
    add("--context", type=int, metavar="K", help="images per attribute (default: 10)")
    add("--seed", type=int, metavar="N", help="the seed for sampling those images (default: 0)")
    add("--all-attributes", action="store_true", help=ALL_ATTRIBUTES_HELP)
    add(
        "--region",
        dest="regions",
        action="append",
        type=_parse_region_assignment,
        metavar="NAME=REGION",
        help="assign an attribute or column to body, head, upper, lower or foot; may be repeated",
    )


def _add_sample_options(add: AddArgument) -> None:
    add("out", metavar="DIR", help=NEW_DIRECTORY_HELP)
    add("--people", type=int, metavar="N", help="people, with two images each (default: 300)")
    add("--seed", type=int, metavar="N", help="the random seed (default: 0)")


def _add_input_options(add: AddArgument, model_help: str = MODEL_HELP) -> None:
    add(
        "sources",
        nargs="*",
        metavar="SOURCE",
        help="images, videos, streams, event recordings, or directories to search recursively",
    )
    add("--model", metavar="M", help=model_help)
    add("--crops", action="store_true", help="treat each file as one person, whatever its shape")
    add("--tracklet", action="store_true", help="treat a directory's images as one person's frames")
    add("--events", metavar="F", help="an event recording, alone or with one image or clip")
    add(
        "--event-box",
        nargs=4,
        type=int,
        action=StoreTuple,
        metavar=("X1", "Y1", "X2", "Y2"),
        help="the region of the event sensor that contains the person, in pixels",
    )
    add("--head", metavar="NAME", help="predict the attributes of this head (training dataset)")
    add("--device", help=DEVICE_HELP)


def _add_detection_options(add: AddArgument, default_interval: float = 0.2) -> None:
    add("--detect", action="store_true", help="detect people in every input, whatever its shape")
    add("--detector", metavar="D", help=DETECTOR_HELP)
    add(
        "--boxes", metavar="F", help="COCO .json, a directory of YOLO text, or MOT text for a video"
    )
    interval_help = f"seconds between detector calls (default: {default_interval})"
    add("--every", type=float, metavar="S", help=interval_help)
    add("--side", type=int, metavar="PX", help="the shorter side of the detector's input")
    add("--min-score", type=float, metavar="P", help="minimum confidence (default: the detector's)")
    add("--rotate", type=int, metavar="DEGREES", help="turn scenes clockwise by 90, 180 or 270")


def _add_pipeline_options(add: AddArgument) -> None:
    _add_detection_options(add)
    add(
        "--duration",
        type=float,
        metavar="S",
        help="seconds to read a live stream (default: until Ctrl-C)",
    )
    add(
        "--patience",
        type=float,
        metavar="S",
        help="the reconnection timeout of a live stream, in seconds (default: 600)",
    )
    add(
        "--ask",
        action="append",
        metavar="PHRASE",
        help='also score this phrase, such as "carrying an umbrella"; may be repeated',
    )
    add("--emotions", action="store_true", help="include EventPAR's emotion attributes")


def _add_run_options(add: AddArgument) -> None:
    recipe_names = sorted(path.stem for path in RECIPE_DIRECTORY.glob("*.toml"))
    add("--out", required=True, metavar="DIR", help="the run directory, which becomes the model")
    add("--recipe", metavar="R", help=f"a TOML file, or one of {', '.join(recipe_names)}")
    add("--epochs", type=int, metavar="N", help="override the recipe's epoch count")
    add("--seed", type=int, metavar="N", help="override the recipe's seed")
    add("--accumulate", type=int, metavar="N", help="batches per optimizer step, over all ranks")
    add("--test", action="store_true", help="after training, score each dataset's test split")
    add(
        "--cache-gb",
        type=float,
        metavar="G",
        help="the cache size for decoded samples, in GB; the rest are streamed (default: 2)",
    )
    add(
        "--checkpoint-seconds",
        type=float,
        metavar="S",
        help="seconds between checkpoints (default: 120)",
    )
    add("--device", help=DEVICE_HELP)


def _parse_region_assignment(text: str) -> tuple[str, str]:
    name, separator, region = text.rpartition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f'"{text}" is not NAME=REGION')
    return name, region.strip()
