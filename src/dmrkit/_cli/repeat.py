"""The file of settings from which a run can be repeated. Like the options, this imports nothing heavy."""

import codecs
import re
import shlex
import sys
from argparse import Action, ArgumentParser, Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dmrkit._utils import __version__

NAME = "dmrkit-settings.txt"
NOT_SAVED = ("help", "out", "overwrite", "jobs")
"""The options that change no result."""

_QUOTED = r"""'([^']*)'|"([^"]*)\""""
# As in a shell, a comment starts only where a word would. A backslash is a plain character, as in Windows' paths.
_PIECE = re.compile(rf"""(?P<comment>#[^\r\n]*)|(?P<end>[\r\n])|(?P<word>(?:[^ \t\r\n'"]|{_QUOTED})+)|(?P<open>['"])""")
_MOST_NESTED = 10


def path(text: str) -> str:
    """Mark an option whose value is a file or a folder. This is its ``type``."""
    return text


def name_or_path(text: str) -> str:
    """Mark an option whose value is a file, or a name such as ``epic`` or that of a column. This is its ``type``."""
    return text


def _lines_of(text: str) -> Iterator[list[str]]:
    """Yield the words of each line that has any, still in their quotes."""
    words: list[str] = []
    for piece in _PIECE.finditer(text + "\n"):
        if piece["open"]:
            line = text.count("\n", 0, piece.start()) + 1
            raise ValueError(f"the quote on line {line} is not closed")
        if piece["word"]:
            words.append(piece["word"])
        elif piece["end"] and words:
            yield words
            words = []


def _arguments_of(line: list[str]) -> list[str]:
    """Return what a line stands for. A file's name, and the value after an equals sign, may have spaces."""
    first, *rest = (re.sub(_QUOTED, r"\1\2", word) for word in line if word != "=" or word is line[0])
    if not first.startswith("--") or "=" in first:
        return [" ".join([first, *rest])]
    if len(rest) == 1 and ("=" in line or line[-1].startswith(("'", '"'))):
        # Joined, a value that starts with a dash is not taken for an option.
        return [f"{first}={rest[0]}"]
    return [first, *rest]


def _read_settings(name: str, depth: int = 0) -> list[str]:
    """Return the arguments in a file. A line such as ``@other.txt`` stands for those of another."""
    if depth > _MOST_NESTED:
        raise ValueError(f"{name} includes itself")
    content = Path(name).expanduser().read_bytes()
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16")
    else:
        text = content.decode("utf-8-sig", "surrogateescape")
    arguments = []
    for line in _lines_of(text):
        own = _arguments_of(line)
        arguments += _read_settings(own[0][1:], depth + 1) if line[0].startswith("@") else own
    return arguments


def _given_in(arguments: Sequence[str]) -> Namespace:
    """Return what these arguments alone say of the options for which it matters where they were given."""
    parser = ArgumentParser(add_help=False)
    parser.add_argument("--region", nargs="*", action="extend")
    parser.add_argument("--probes", nargs="?", action="append")
    parser.add_argument("--store", nargs="?")
    return parser.parse_known_args(arguments)[0]


class Parser(ArgumentParser):
    """Reads ``@file`` as the settings in that file."""

    commands: dict[str, "Parser"]

    def options_of(self, command: str) -> list[Action]:
        """Return a command's options, and its positional argument."""
        return self.commands[command]._actions

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Parse the arguments, with each ``@file`` read in its place."""
        expanded: list[str] = []
        typed: list[str] = []
        files: list[list[str]] = []
        for argument in sys.argv[1:] if args is None else args:
            if not argument.startswith("@"):
                typed.append(argument)
                expanded.append(argument)
                continue
            try:
                files.append(_read_settings(argument[1:]))
            except (OSError, ValueError) as error:
                self.error(f"cannot read the settings in {argument[1:]}: {error}")
            expanded += files[-1]
        options = super().parse_args(expanded, namespace)

        sources = [_given_in(arguments) for arguments in (*files, typed)]
        # These options add up if they are given twice, but later values replace the saved ones, as any other's do.
        # --rescale needs no such step, since a cohort's later factor wins.
        for name in ("region", "probes"):
            values = [getattr(source, name) for source in sources if getattr(source, name)]
            if len(values) > 1:
                setattr(options, name, values[-1])
        options.repeats_store = sources[-1].store is None and any(source.store for source in sources)
        return options


def _values_of(action: Action, options: Namespace) -> list[Any]:
    value = getattr(options, action.dest, None)
    return value if isinstance(value, list) else [] if value is None else [value]


def named_paths(actions: Sequence[Action], options: Namespace) -> list[Path]:
    """Return every file or folder that an option may stand for."""
    marked = [action for action in actions if action.type in (path, name_or_path)]
    return [Path(value).expanduser() for action in marked for value in _values_of(action, options)]


def _located(action: Action, value: str, was_read: Callable[[Path], bool]) -> str:
    """Return a file by its full path. A name stays one, even if a file or a folder happens to have it."""
    file = Path(value).expanduser()
    # Only the study itself can be a folder.
    can_be_input = file.is_file() or not action.option_strings
    is_path = action.type is path or (can_be_input and was_read(file))
    return str(file.absolute()) if is_path else value


def _saved_values(action: Action, options: Namespace, was_read: Callable[[Path], bool]) -> list[str]:
    """Return an option's values as text, one for each time that it has to be given."""
    value = getattr(options, action.dest)
    if action.type in (path, name_or_path):
        return [_located(action, one, was_read) for one in _values_of(action, options)]
    if value is None or value == action.default == []:
        return []
    if not isinstance(value, list | tuple):
        return [str(value)]
    # A list that a type made from one word was joined by commas. One that has no type came a word at a time.
    return [",".join(map(str, value))] if action.type else list(value)


def write_settings(
    actions: Sequence[Action], options: Namespace, folder: Path, was_read: Callable[[Path], bool]
) -> None:
    """Write every option that has a value, with the files that the run read by their full paths."""
    lines = [f"# dmrkit {__version__}. To repeat: dmrkit {options.command} @{NAME} --out FOLDER"]
    # The files come first, where no option can take them for its values.
    for action in sorted(actions, key=lambda action: bool(action.option_strings)):
        if action.dest in NOT_SAVED:
            continue
        if action.nargs == 0:
            lines += action.option_strings[-1:] if getattr(options, action.dest) else []
            continue
        start = f"{action.option_strings[-1]}=" if action.option_strings else ""
        lines += [start + _quoted(value) for value in _saved_values(action, options, was_read)]
    (folder / NAME).write_bytes(("\n".join(lines) + "\n").encode("utf-8", "surrogateescape"))


def _quoted(value: str) -> str:
    """Quote as for a shell, to which a leading ``@`` means nothing."""
    quoted = shlex.quote(value)
    return f"'{quoted}'" if quoted.startswith("@") else quoted
