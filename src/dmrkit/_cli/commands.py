"""What the commands do once their options are read."""

import tempfile
from argparse import Action, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from anndata import AnnData

from dmrkit import tl
from dmrkit._cli import inputs
from dmrkit._cli.advice import in_flags, warnings_in_flags
from dmrkit._cli.demo import demo
from dmrkit._cli.outputs import finish_uninterrupted, staged, staged_store
from dmrkit._cli.pipeline import analyse, methods_for_summaries, write
from dmrkit._cli.plan import Plan
from dmrkit._cli.prepare import prepare
from dmrkit._cli.qc import check
from dmrkit._cli.repeat import named_paths, write_settings
from dmrkit._inference.tails import ALPHA
from dmrkit._utils.files import Inputs, recording_inputs, write_h5ad
from dmrkit._utils.text import counting_hits_at
from dmrkit.io._summaries import META, check_table_path, write_table
from dmrkit.io._write_text import write_text


@dataclass
class _Call:
    """One use of a command."""

    actions: Sequence[Action]
    options: Namespace
    read: Inputs
    """What has been read so far. That includes the files that no option names, such as those a sample sheet lists."""

    def __post_init__(self) -> None:
        self._named = Inputs()
        for path in named_paths(self.actions, self.options):
            self._named.add(path)

    def is_input(self, path: Path) -> bool:
        """Say whether the run reads a file, or is going to."""
        return self._named.has(path) or self.read.has(path)

    def write_settings(self, folder: Path) -> None:
        """Save the options."""
        write_settings(self.actions, self.options, folder, self.read.has)


def _demo(call: _Call) -> None:
    demo(call.options.out, overwrite=call.options.overwrite)


@contextmanager
def _study_and_folder(call: _Call) -> Iterator[tuple[AnnData, Path]]:
    """Read the study, and yield it with the folder that becomes the output, with the settings, if all goes well."""
    options = call.options
    with (
        staged_store(options.store, repeated=options.repeats_store) as store,
        staged(options.out, overwrite=options.overwrite, is_input=call.is_input) as folder,
        tempfile.TemporaryDirectory(dir=folder) as scratch,
    ):
        yield inputs.read(options, store, Path(scratch)), folder
        call.write_settings(folder)


def _run(call: _Call) -> None:
    options = call.options
    plan = Plan.of(options)
    with _study_and_folder(call) as (study, folder):
        expression = inputs.read_expression(options, study)
        keys = analyse(study, plan)
        write(inputs.joined(study, expression), keys, folder, plan)
    print(f"Wrote {options.out / 'report.html'}, with study.h5ad, the tables and the figures beside it.")


def _qc(call: _Call) -> None:
    plan = Plan.of(call.options)
    with _study_and_folder(call) as (study, folder):
        check(study, plan, folder)
    print(f"Wrote {call.options.out / 'report.html'}, with sample_checks.tsv and study.h5ad beside it.")


def _summarize(call: _Call) -> None:
    options = call.options
    plan = Plan.of(options)
    out = options.out.expanduser()
    check_table_path(out)
    if options.variable is None:
        raise ValueError("Name the column to test with --variable.")
    if call.is_input(out):
        raise FileExistsError(f"{out} is an input, which the summary would replace. Choose another --out.")
    if out.exists() and not options.overwrite:
        raise FileExistsError(f"There is a file {out} already. Choose another --out, or pass --overwrite.")
    with (
        staged_store(options.store, repeated=options.repeats_store) as store,
        tempfile.TemporaryDirectory(dir=out.parent, prefix=".dmrkit-") as scratch,
    ):
        study = inputs.read(options, store, Path(scratch))
        question = asdict(prepare(study, plan))
        tl.cohort_summary(
            study, **question, inference=plan.inference, effect=options.effect, path=out, n_jobs=plan.jobs
        )
        finish_uninterrupted()
    print(f"Wrote {out}.")


def _factors(texts: Sequence[str]) -> dict[str, float]:
    """Return the factor of each cohort that ``--rescale`` names."""
    factors = {}
    for text in texts:
        name, _, factor = text.rpartition("=")
        try:
            factors[name] = float(factor if name else "")
        except ValueError:
            raise ValueError(
                f"--rescale takes a cohort's name and a factor, as in 'months=12', not {text!r}."
            ) from None
    return factors


def _meta(call: _Call) -> None:
    options = call.options
    methods_for_summaries(options.methods)
    plan = Plan.of(options)
    factors = _factors(options.rescale)
    same_names = ("model", "test", "empirical_null", "candidates", "genome")
    chosen: dict[str, Any] = {name: getattr(options, name) for name in same_names}
    with staged(options.out, overwrite=options.overwrite, is_input=call.is_input) as folder:
        probes = options.probes[-1] if options.probes else None
        combined = tl.meta(options.tables, **chosen, **plan.correction, rescale=factors, probes=probes)
        write_text(combined.uns[META]["cohorts"].reset_index(names="cohort"), folder / "cohorts.tsv")
        if "Start" in combined.var or plan.genes or plan.gene_sets or plan.bed_sets or plan.methods:
            write(combined, analyse(combined, plan), folder, plan)
        else:
            write_table(combined, folder / f"{META}.tsv")
            write_h5ad(combined, folder / "study.h5ad")
        call.write_settings(folder)
    print(f"Wrote the meta-analysis of {len(options.tables)} cohorts to {options.out}.")


_COMMANDS = {"demo": _demo, "run": _run, "qc": _qc, "summarize": _summarize, "meta": _meta}


def execute(actions: Sequence[Action], options: Namespace) -> str | None:
    """Carry out a command that has these options, and return what was wrong with its input, if anything."""
    flags = {flag for action in actions for flag in action.option_strings}
    alpha = getattr(options, "alpha", ALPHA)
    try:
        with warnings_in_flags(flags), counting_hits_at(alpha), recording_inputs() as read:
            _COMMANDS[options.command](_Call(actions, options, read))
    except (ValueError, KeyError, OSError, MemoryError, ModuleNotFoundError) as error:
        return in_flags(error.args[0] if isinstance(error, KeyError) else error, flags)
    return None
