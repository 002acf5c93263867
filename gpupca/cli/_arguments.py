"""What the command accepts."""

from __future__ import annotations

import argparse
import re
import shlex
from typing import Any, NoReturn

import gpupca
from gpupca import _options
from gpupca._api.compress import DTYPES
from gpupca._errors import Option

_MODEL_HELP = "a model saved by fit -o"
_JSON_HELP = "print the model's figures as JSON"
# The keywords of `gpupca.open_files`, and how argparse takes each.
_READING: dict[str, dict[str, Any]] = {
    "array": {"metavar": "NAME", "help": "which array of a safetensors, HDF5 or Zarr file"},
    "columns": {
        "metavar": "NAME",
        "nargs": "+",
        "action": "extend",
        "help": "the variables, separated by spaces; other columns become labels",
    },
    "exclude": {
        "metavar": "NAME",
        "nargs": "+",
        "action": "extend",
        "help": "columns to keep as labels",
    },
    "transpose": {"action": "store_true", "help": "the variables are in rows, as genes often are"},
    "accept_unwritten": {
        "action": "store_true",
        "help": "take .npy, HDF5 or Zarr rows that seem never written as they read",
    },
    "sheet": {"metavar": "NAME", "help": "which sheet of a workbook"},
    "encoding": {"metavar": "NAME", "help": "for text that is not UTF-8, UTF-16 or cp1252"},
    "delimiter": {"metavar": "D", "help": "one character, 'tab' or 'space'"},
    "decimal": {"metavar": "MARK", "help": "the decimal mark, '.' or ','"},
    "header": {"metavar": "LINE", "help": "the line that holds the names, from 1, or 'none'"},
    "skip_lines": {
        "metavar": "LINE",
        "nargs": "+",
        "action": "extend",
        "type": int,
        "help": "lines to leave out, from 1",
    },
    # One text at a time: a list would swallow a file named after it, and nothing would notice.
    "na": {"metavar": "TEXT", "action": "append", "help": "also means missing; may be repeated"},
    "keep_totals": {"action": "store_true", "help": "take rows that look like totals as data"},
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if re.search(r"required: .*FILE|--skip-lines: invalid", message):
            message += ". Name files first, and separate a flag's values with spaces"
        self.exit(2, f"gpupca: error: {message}. See {self.prog} --help.\n")


def _parse_components(text: str) -> int | float | str:
    if text == "parallel":
        return text
    if re.fullmatch(r"0*[1-9][0-9]*", text):
        return int(text)
    if re.fullmatch(r"0?\.0*[1-9][0-9]*", text):
        return float(text)
    raise argparse.ArgumentTypeError(
        f"{text!r} is not a count, such as 3, a share of the variance, such as 0.95, or parallel"
    )


def _parse_size(text: str) -> int | None:
    try:
        return _options.memory(text)
    except gpupca.InputError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size, such as 512MB or 2GB") from None


def _add_resources(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", metavar="D", default="auto", help="auto, cpu, cuda or cuda:N")
    command.add_argument(
        "--memory", metavar="M", type=_parse_size, help="the most to use, such as 2GB"
    )


def _add_input(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="files, globs, folders, URLs, or - for standard input",
    )
    _add_resources(command)
    group = command.add_argument_group("reading files")
    for name, settings in _READING.items():
        group.add_argument(f"--{name.replace('_', '-')}", default=None, **settings)


def reading_options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `gpupca.open_files` that were given."""
    return {name: value for name in _READING if (value := getattr(args, name)) is not None}


def as_flag(option: Option) -> str:
    """How the command takes an argument of the library."""
    if (option.name, option.value) == ("center", False):
        return "--no-center"
    flag = "-k" if option.name == "n_components" else f"--{option.name.replace('_', '-')}"
    if option.value is ... or option.value is True:
        return flag
    if option.value is None or option.value is False:
        return f"no {flag}"
    values = option.value if isinstance(option.value, list) else [option.value]
    text = shlex.join(map(str, values))
    # Apart from its flag, a value that starts with a dash would be taken for another.
    return f"{flag}={text}" if str(values[0]).startswith("-") else f"{flag} {text}"


def make_parser() -> argparse.ArgumentParser:
    """The parser of the command and its subcommands."""
    root = _Parser(prog="gpupca", description=gpupca.__doc__)
    root.add_argument("--version", action="version", version=f"gpupca {gpupca.__version__}")
    commands = root.add_subparsers(dest="command", required=True)
    _add_fit(commands)
    _add_transform(commands)
    _add_compress(commands)
    show = _add_command(commands, "show", "print a saved model", "MODEL [--json]")
    show.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    show.add_argument("--json", action="store_true", help=_JSON_HELP)
    _add_command(commands, "devices", "list the devices that can be used here", "")
    purpose = "check gpupca's accuracy and speed on this machine, and print a Markdown page"
    _add_resources(_add_command(commands, "check", purpose, "[--device D] [--memory M]"))
    return root


def _add_command(commands: Any, name: str, purpose: str, usage: str) -> argparse.ArgumentParser:
    return commands.add_parser(
        name, help=purpose, description=purpose, usage=f"gpupca {name} {usage}", allow_abbrev=False
    )


def _add_fit(commands: Any) -> None:
    purpose = "fit a PCA to files, and print its variances and main loadings"
    fit = _add_command(commands, "fit", purpose, "FILE... [options]")
    add = fit.add_argument_group("the analysis").add_argument
    add(
        "-k",
        type=_parse_components,
        help="components: a count, a share such as 0.95, or parallel for Horn's parallel "
        "analysis (default: all)",
    )
    add("--scale", action="store_true", help="divide each column by its standard deviation")
    add("--no-center", dest="center", action="store_false", help="do not subtract the mean")
    add("--whiten", action="store_true", help="give the scores unit variance")
    add(
        "--missing",
        choices=("error", "drop", "mean", "impute"),
        default="error",
        help="what to do about missing cells (default: error)",
    )
    add("--rotate", choices=("varimax", "promax"), help="rotate the loadings and the scores")

    tables = "Tables are .csv, .tsv, .parquet or .xlsx, and scores may also be .npy."
    add = fit.add_argument_group("outputs", tables).add_argument
    add("--report", metavar="FILE", help="write one self-contained .html page about the analysis")
    add("--scores", metavar="FILE", help="write the scores")
    add("--loadings", metavar="FILE", help="write all loadings")
    add("--outliers", metavar="FILE", help="write the unusual rows, and the variables to blame")
    add("--completed", metavar="FILE", help="write the table as --missing impute filled it")
    add("--plot", metavar="FILE", help="draw an overview, as .png, .svg or .pdf")
    add("--color", metavar="NAME", help="the label column that colours plotted scores")
    add("-o", "--output", metavar="MODEL", help="save the model, as .npz")
    add("--json", action="store_true", help=_JSON_HELP)
    _add_input(fit)


def _add_transform(commands: Any) -> None:
    purpose = "write the scores of files under a model, or how unusual each row is"
    usage = "MODEL FILE... [-o FILE] [--outliers FILE] [options]"
    transform = _add_command(commands, "transform", purpose, usage)
    transform.add_argument("model", metavar="MODEL", help=_MODEL_HELP)
    scores = "the scores, as .csv, .tsv, .parquet, .xlsx or .npy"
    transform.add_argument("-o", "--output", metavar="FILE", help=scores)
    outliers = "every row's T-squared, Q and flag, in the same formats"
    transform.add_argument("--outliers", metavar="FILE", help=outliers)
    transform.add_argument(
        "--alpha",
        metavar="A",
        type=float,
        default=0.01,
        help="how often a normal row exceeds each limit (default: 0.01)",
    )
    _add_input(transform)


def _add_compress(commands: Any) -> None:
    purpose = "write each shard again, with its scores as one list column"
    compress = _add_command(commands, "compress", purpose, "MODEL FILE... -o FOLDER [options]")
    add = compress.add_argument
    add("model", metavar="MODEL", help=_MODEL_HELP)
    add("-o", "--output", metavar="FOLDER", required=True, help="where to write the new shards")
    add("--dtype", choices=DTYPES, help="the type of the stored scores")
    add("--unit-length", action="store_true", help="divide each row of scores by its length")
    add("--name", help="of the new column (default: that of the list column, or scores)")
    _add_input(compress)
