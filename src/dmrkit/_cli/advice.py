"""The Python functions' messages, reworded so that what they advise can be done with the command."""

import logging
import re
import shlex
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from tqdm import tqdm

type _Replacement = str | Callable[[re.Match[str]], str]

# Steps that the command takes in another way than by an option of the argument's name. Each is an option that the
# command must have, the step in Python, and the step with that option.
_STEPS: list[tuple[str, str, _Replacement]] = [
    ("--positions-from", r"(probes=read_manifest\(\.\.\., )?zero_based=(True|False)?\)?", "--positions-from"),
    (
        "--as-is",
        r"adata\.uns\.setdefault\('dmrkit', \{\}\)\['as_is'\] = \[(.*)\]",
        lambda found: "--as-is " + found[1].replace("', '", ","),
    ),
    ("--as-is", r"(blank|replace) it: adata\..*= (None|numpy\.nan)", "blank it in the file"),
    ("--as-is", r"set adata\.X = adata\.X\.toarray\(\)", "save the study with a dense X"),
    ("--as-is", r"Set (that|it) to NaN", r"Blank \1 in the file"),
    (
        "--rescale",
        r"rescale=\{'([^']*)': ([^}]*)\}",
        lambda found: f"--rescale {shlex.quote(f'{found[1]}={found[2]}')}",
    ),
    ("--rescale", r"the same (effect|reference)=", r"the same --\1 in dmrkit summarize"),
    ("--candidates", r"call dmrkit\.tl\.meta with candidates=True", "pass --candidates"),
    ("--max-missing", r"min_samples=(\d+) samples", r"\1 samples, as --max-missing asks"),
    ("--error-rate", r"correction='fdr_bh'", "--error-rate fdr"),
    ("--normalize", r"method='quantile'", "--normalize quantile"),
    ("--cell-fractions", r"reference=(?='[^']*' is neither a file)", "--cell-fractions "),
    ("--all-groups", r"use dmrkit\.tl\.compare_groups", "pass --all-groups"),
    ("--min-delta", r"with get\.regions\(\.\.\., min_delta=\)", "in the tables"),
    ("--n-sv", r"Lower n_sv", "Lower --n-sv"),
    ("--format", r"Try read_betas", "Try --format matrix"),
    ("--factor", r"if they do differ, make it an ordered Categorical", "if they do differ, rename them in the file"),
    ("--factor", r"make it an ordered Categorical", "name it in --factor"),
    ("--factor", r"make it a factor with \.astype\('category'\), or --factor", "name it in --factor"),
    ("--samples", r"use pandas\.to_numeric", "give plain numbers in the table of --samples"),
    ("--genes", r"give dmrkit\.tl\.annotate your own", "pass your own"),
    ("--probes", r"with (dmrkit\.)?pp\.add_coordinates(?![(\w])", "with --probes"),
]

_ADVICE = re.compile(r"\b(add|call|choose|give|make|makes|name|pass|read|run|say|set|use|write)\b", re.I)
# As in "pass genes=", and not within a quoted value, a path or an address.
_ARGUMENT = re.compile(r"""(?<![\w'"/\\=.-])(?<!--rescale )([a-z][a-z_]+)=(?!-?[\d.]+')('[^']*'|[\w.]*\w)?""")
_PYTHON_CALL = re.compile(
    r"(?<![\w/\\'-])((dmrkit|adata|anndata|pandas|numpy)\.[a-z_]{2,}|(pp|tl|io)\.\w+_\w+|read_[a-z]+\b)"
)


def _flag_of(argument: re.Match[str]) -> str:
    return "--" + argument[1].replace("_", "-")


def _as_option(argument: re.Match[str], flags: Collection[str]) -> str:
    if _flag_of(argument) not in flags:
        return argument[0]
    value = argument[2]
    return _flag_of(argument) if value in (None, "True") else f"{_flag_of(argument)} {value}"


def in_flags(message: object, flags: Collection[str]) -> str:
    """Word a message for a command that has these options. Say so if it advises a step that only Python offers."""
    text = str(message)
    for flag, pattern, replacement in _STEPS:
        if flag in flags:
            text = re.sub(pattern, replacement, text)
    sentences = []
    for sentence in re.split(r"(?<=[.?] )(?=[A-Z])", text):
        unknown = [argument for argument in _ARGUMENT.finditer(sentence) if _flag_of(argument) not in flags]
        if _ADVICE.search(sentence) and (unknown or _PYTHON_CALL.search(sentence)):
            sentences.append(re.sub(r"\.?(\s*)$", r" (in Python).\1", sentence, count=1))
        else:
            sentences.append(_ARGUMENT.sub(lambda argument: _as_option(argument, flags), sentence))
    return "".join(sentences)


class _Reworded(logging.Handler):
    def __init__(self, flags: Collection[str]) -> None:
        super().__init__()
        self.flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        tqdm.write(in_flags(text, self.flags) if record.levelno >= logging.WARNING else text, sys.stderr)


@contextmanager
def warnings_in_flags(flags: Collection[str]) -> Iterator[None]:
    """Reword the warnings too, unless the calling program has set up logging."""
    logger = logging.getLogger("dmrkit")
    if logger.hasHandlers():
        yield
        return
    level = logger.level
    handler = _Reworded(flags)
    logger.setLevel(level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
