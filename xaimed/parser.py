"""The command line's commands, options and help. It imports nothing heavy, so that --help is instant."""

import argparse
from pathlib import Path
from typing import Any, NoReturn

from common import __version__
from common.errors import InputError
from xaimed.papers import PAPERS

DESCRIPTION = """\
Explainable ensembles for medical images, scored on patients that they have not seen.
Research software, not a medical device."""

EXAMPLES = """\
examples:
  xaimed demo
  xaimed audit scans/ --out audit
  xaimed train ceoe-net scans/ --out runs/a
  xaimed predict runs/a new-scans/ --per scan"""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `xaimed` command."""
    parser = _Parser(prog="xaimed", description=DESCRIPTION, epilog=EXAMPLES)
    parser.add_argument("--version", action="version", version=f"xaimed {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def add_command(name: str, summary: str, example: str, *positionals: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=f"example:\n  xaimed {name} {example}",
        )
        for positional in positionals:
            subparser.add_argument(positional, metavar=positional.upper(), **_POSITIONALS[positional])
        return subparser

    demo = add_command("demo", "the whole job on generated brain phantoms; no download", "--out demo")
    demo.add_argument("--out", metavar="RUN", default="xaimed-demo", help="the run's directory (default: xaimed-demo)")
    _add_settings(demo)

    for name, summary, example in (
        ("train", "train a paper's method on your data, with subjects kept apart", "ceoe-net scans/"),
        ("reproduce", "rerun a paper, and set the published numbers beside the measured", "gi-hybrid kvasir-v2/"),
    ):
        _add_training(add_command(name, summary, f"{example} --out runs/a", "paper", "data"))

    predict = add_command(
        "predict", "a run's predictions for new images", "runs/a new/ --per scan --out predictions.csv", "run", "data"
    )
    predict.add_argument("--per", choices=["image", "scan"], default="image", help="one row for each (default: image)")
    predict.add_argument("--members", metavar="A,B", type=_parse_names, help="use only these members, to save time")
    _add_table_out(predict)

    explain = add_command(
        "explain",
        "heat maps of where a run looks, and whether to believe them",
        "runs/a new/ --out maps --method gradcam,lime",
        "run",
        "data",
    )
    _add_directory_out(explain)
    explain.add_argument(
        "--method",
        metavar="A,B",
        type=_parse_names,
        default=["gradcam"],
        help="gradcam (default), saliency, lime, hirescam, smoothgrad, integrated-gradients, occlusion",
    )
    explain.add_argument(
        "--model", metavar="NAME", default="final", help="a member, an ensemble or scan-model (default: final)"
    )
    explain.add_argument("--target", metavar="CLASS", help="the class to explain (default: the predicted one)")
    explain.add_argument(
        "--limit", metavar="N", type=int, help="how many images (default: a few of each class, 48 at most)"
    )
    explain.add_argument(
        "--masks",
        metavar="DIR",
        type=lambda text: Path(text).expanduser(),
        help="masks named as the images, to score the maps against",
    )
    explain.add_argument("--samples", metavar="N", type=int, help="for LIME, SmoothGrad and integrated gradients")
    explain.add_argument("--seed", metavar="N", type=int, default=0)

    evaluate = add_command(
        "evaluate", "score a run on other labelled data", "runs/a other-site/ --out external", "run", "data"
    )
    _add_directory_out(evaluate)
    _add_labels(evaluate)

    summary = "paired differences on the cases that two runs both tested"
    _add_table_out(add_command("compare", summary, "runs/a runs/b", "run", "other"))

    audit = add_command(
        "audit", "find copies and leaking subjects; exit 1 if the data's own split leaks", "scans/ --out audit", "data"
    )
    _add_directory_out(audit)
    manifest = add_command(
        "manifest", "list what would be read, with label and subject", "ADNI/ --labels collection.csv", "data"
    )
    _add_table_out(manifest)
    for subparser in (audit, manifest):
        _add_labels(subparser)
        _add_domain(subparser)
        _add_settings(subparser)

    report = add_command("report", "rebuild a run's report.html", "runs/a", "run")
    for subparser in (explain, audit, report):
        subparser.add_argument(
            "--show-ids", action="store_true", help="show the ids and file names that are hidden by default"
        )

    download = add_command(
        "download", "an open data set, or a paper's weights for offline use", "ceoe-net --out weights", "name"
    )
    download.add_argument("--out", metavar="DIR", help="where to (default: here for data, weights/ for weights)")
    _add_members(download)

    cache = add_command("cache", "show where the cache of pixels and features is, and its size", "--clear")
    cache.add_argument("--clear", action="store_true", help="empty it, but for what a running job uses")
    return parser


_POSITIONALS: dict[str, dict[str, Any]] = {
    "paper": {"help": ", ".join(PAPERS)},
    "data": {"nargs": "+", "help": "directories, zips, images, manifests or gs:// URLs"},
    "run": {"help": "the directory of a finished run"},
    "other": {"help": "the directory of another"},
    "name": {"help": "a paper, or a data set such as kvasir-v2"},
}


def _add_training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="RUN", help="the run's directory; the same command resumes a stopped run")
    _add_labels(parser)
    _add_domain(parser)
    _add_members(parser)
    parser.add_argument(
        "--split", choices=["subject", "image", "both"], help="image is the papers' protocol, which leaks subjects"
    )
    parser.add_argument("--folds", metavar="K", type=int, help="cross-validate (default: 5 with few subjects)")
    parser.add_argument("--weights", metavar="DIR|none", help="a directory from `xaimed download`, or random weights")
    parser.add_argument("--seed", metavar="N", type=int)
    parser.add_argument("--diseased", metavar="A,B", help="the classes that must not be missed")
    parser.add_argument(
        "--sensitivity", metavar="FRACTION", type=float, help="the fraction of them to detect, such as 0.95"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="distribute the stages through this Dask scheduler")
    parser.add_argument(
        "--dry-run", action="store_true", help="check everything, print counts, time and disk, and stop"
    )
    _add_settings(parser)


def _add_members(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--recipe", choices=["fast", "paper"], help="fast finishes on a laptop; paper is as published")
    parser.add_argument("--members", metavar="A,B", help="registry names, hf://NAME or .keras files")
    parser.add_argument(
        "--study",
        metavar="NAME",
        action="append",
        help="an optional study: lime, trust, noise, one of the paper's own, or all; repeatable",
    )


def _add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--labels", metavar="TABLE", help="a CSV or XLSX table of labels")
    parser.add_argument("--merge", metavar="NEW=A,B", action="append", help="join classes; repeatable")


def _add_domain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--domain", metavar="NAME", help="brain, endoscopy or generic; decides how volumes are sliced")


def _add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE.toml", help="settings from a file")
    parser.add_argument("--set", metavar="KEY=VALUE", action="append", help="any setting; repeatable")


def _add_table_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FILE.csv", type=Path, help="default: standard output")


def _add_directory_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, required=True, help="the directory to write to")


def _parse_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
