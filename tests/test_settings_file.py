"""Every option of every command survives its settings file. A new option joins these tests by existing."""

import sys
from argparse import ArgumentTypeError
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dmrkit._cli import repeat
from dmrkit._cli.options import make_parser

PARSER = make_parser()
AWKWARD = [
    "two  words ",
    "a#b",
    "# c",
    "it's",
    'a "b"',
    "-x",
    "--seed",
    "@me",
    "größe 年齢",
    "=",
    "a = b",
    "c:\\d",
    "a\nb",
]
OPTIONS = [
    pytest.param(command, action, id=f"{command} {action.dest}")
    for command in PARSER.commands
    for action in PARSER.options_of(command)
    if action.dest not in repeat.NOT_SAVED
]


def least_of(command):
    return [
        command,
        *(str(Path(__file__).with_name("study")) for action in PARSER.options_of(command) if not action.option_strings),
        "--out=out",
    ]


def saved_and_read(options, folder, *later):
    repeat.write_settings(PARSER.options_of(options.command), options, folder, Path.exists)
    return PARSER.parse_args([options.command, f"@{folder / repeat.NAME}", "--out=out", *later])


def values_for(action):
    """Return the awkward values that an option takes, and that differ from its default."""
    if action.choices:
        return [str(choice) for choice in action.choices]
    values = []
    for text in [*AWKWARD, "x y,#z", "0", "-3", "0.1", "1e-08", "20,5"]:
        try:
            (action.type or str)(text)
        except (ValueError, ArgumentTypeError):
            continue
        values.append(text)
    return values


def arguments_for(action, value):
    return [f"{action.option_strings[-1]}={value}"] if action.option_strings else [f"./{value}"]


def assert_same_run(again, first):
    assert vars(again) | {"repeats_store": False} == vars(first)


@pytest.mark.parametrize(("command", "action"), OPTIONS)
def test_every_option_survives(command, action, tmp_path, monkeypatch):
    first_folder, other_folder = tmp_path / "first #1", tmp_path / "other"
    first_folder.mkdir()
    other_folder.mkdir()
    if action.nargs == 0:
        first = PARSER.parse_args([*least_of(command), action.option_strings[-1]])
        assert_same_run(saved_and_read(first, tmp_path), first)
        return
    is_file = action.type in (repeat.path, repeat.name_or_path)
    values = values_for(action)
    if is_file and sys.platform == "win32":
        values = [value for value in values if not set(value) & set('":\\\n') and value == value.strip()]
    assert values, "Add a value that this option takes."
    start = least_of(command) if action.option_strings else [command, "--out=out"]
    # Each value alone, and then two, which some options add up.
    for chosen in [*([value] for value in values), values[:2]]:
        monkeypatch.chdir(first_folder)
        for value in chosen if is_file else []:
            Path(value).touch()
        first = PARSER.parse_args([*start, *(word for value in chosen for word in arguments_for(action, value))])
        repeat.write_settings(PARSER.options_of(command), first, tmp_path, Path.exists)
        monkeypatch.chdir(other_folder)
        again = PARSER.parse_args([command, f"@{tmp_path / repeat.NAME}", "--out=out"])
        if is_file:
            given_as = getattr(first, action.dest)
            whole = [str(first_folder / one) for one in (given_as if isinstance(given_as, list) else [given_as])]
            setattr(first, action.dest, whole if isinstance(given_as, list) else whole[0])
        assert_same_run(again, first)


@pytest.mark.parametrize(("command", "action"), [one for one in OPTIONS if one.values[1].option_strings])
def test_a_later_value_replaces_the_saved_one(command, action, tmp_path):
    if action.nargs == 0:
        later = saved = action.option_strings
    else:
        values = values_for(action)
        saved, later = arguments_for(action, values[0]), arguments_for(action, values[-1])
    again = saved_and_read(PARSER.parse_args([*least_of(command), *saved]), tmp_path, *later)
    # Each cohort keeps its factor until it is given another.
    expected = [*saved, *later] if action.dest == "rescale" else later
    assert vars(again) == vars(PARSER.parse_args([*least_of(command), *expected]))


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(text=st.text(st.sampled_from(" \t\r\n\x0c\u2028'\"#=@-\\$é\ufeff\udce9a")).filter(lambda text: text != "--"))
def test_any_text_survives(tmp_path_factory, text):
    first = PARSER.parse_args([*least_of("run"), f"--group={text}"])
    assert saved_and_read(first, tmp_path_factory.getbasetemp()).group == text


def test_an_empty_list_is_not_the_default(tmp_path):
    assert saved_and_read(PARSER.parse_args([*least_of("run"), "--normalize="]), tmp_path).normalize == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_edit_it(tmp_path, monkeypatch, encoding):
    monkeypatch.chdir(tmp_path)
    Path("more.txt").write_text("--region chr1 chr2\n")
    lines = ["# it's mine", r"C:\my data\run#2.tsv", "--variable=batch#2  # tested", "--group '-'", "--subject @id"]
    lines += ["--reference = -x", "--covariates größe,b", "@more.txt"]
    Path("mine.txt").write_bytes("\r\n".join(lines).encode(encoding))
    options = PARSER.parse_args(["run", "@mine.txt", "--out", "out"])
    assert (options.betas, options.variable) == ([r"C:\my data\run#2.tsv"], "batch#2")
    assert (options.group, options.reference, options.subject) == ("-", "-x", "@id")
    assert (options.covariates, options.region) == (["größe", "b"], ["chr1", "chr2"])
    assert PARSER.parse_args(["run", "@mine.txt", "--reg", "chr3", "--out", "out"]).region == ["chr3"]


@pytest.mark.parametrize(("text", "message"), [("a\n--group 'b", "quote on line 2"), ("@mine.txt", "includes itself")])
def test_a_file_that_cannot_be_read(tmp_path, monkeypatch, capsys, text, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.txt").write_text(text)
    with pytest.raises(SystemExit):
        PARSER.parse_args(["run", "@mine.txt", "--out", "out"])
    assert message in capsys.readouterr().err
