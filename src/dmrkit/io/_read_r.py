"""Matrices and Bioconductor's containers, from R's files."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._core.params import Scale
from dmrkit._genome.builds import check_same_build, required_build
from dmrkit._utils.checks import check_choice
from dmrkit._utils.ids import among
from dmrkit._utils.text import listing
from dmrkit.io._assemble import assemble, check_options, open_samples, own_probes
from dmrkit.io._counts.choice import Choice, Context
from dmrkit.io._counts.loaded import as_calls
from dmrkit.io._counts.study import count_study
from dmrkit.io._experiments import assay_table, assays_of, first_named, recorded_build, samples_of, storable_table
from dmrkit.io._matrix import Matrix, Orientation, read_matrix
from dmrkit.io._measures import from_signals
from dmrkit.io._r_counts import COUNT_ASSAYS, counts_in, holds_counts
from dmrkit.io._samples import SampleTable
from dmrkit.io._table.r_objects import as_frame, class_of, from_granges, load, slot
from dmrkit.io._table.tables import File, FrameTable, Source


def _members(objects: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every object, those inside lists by their path as in R: ``myLoad$beta``."""
    for name, value in objects.items():
        if isinstance(value, dict):
            yield from _members(value, f"{prefix}{name}$".lstrip("$"))
        else:
            yield f"{prefix}{name}", value


def _is_readable(value: Any) -> bool:
    return slot(value, "assays") is not None or holds_counts(value) or as_frame(value) is not None


def _choose(members: dict[str, Any], name: str | None, path: Path) -> str:
    tables = [key for key, value in members.items() if _is_readable(value)]
    # ChAMP keeps its values as "beta", in a list with M-values, intensities and the sample table.
    likely = [key for key in tables if key.rpartition("$")[2] == "beta"] or tables
    if name in tables or (name is None and len(likely) == 1):
        return name or likely[0]
    if name in members:
        raise ValueError(f"{name} in {path} is no table or SummarizedExperiment, but a {class_of(members[name])}.")
    if not tables:
        kinds = listing({class_of(value) for value in members.values()})
        raise ValueError(f"{path} holds no matrix, data frame or SummarizedExperiment, only {kinds}.")
    raise ValueError(f"Say which object of {path} to read with name=, one of {listing(tables, limit=20)}.")


def _assay(assays: dict[str, Any], assay: str | None, source: str) -> tuple[pd.DataFrame, Scale]:
    """Return an assay, and the scale that its name stands for."""
    if {"Red", "Green"} <= assays.keys():
        raise ValueError(f"{source} holds raw red and green channels. Preprocess it in minfi, and save that result.")
    if assay is None and {"Meth", "Unmeth"} <= assays.keys():
        chosen = ["Meth", "Unmeth"]
    else:
        usual = [key for wanted in ("beta", "betas", "m") for key in assays if key.lower() == wanted]
        chosen = [assay] if assay else usual[:1] or list(assays)
        if len(chosen) != 1:
            raise ValueError(f"Say which assay of {source} to read with assay=, one of {listing(assays)}.")
        check_choice("assay", chosen[0], assays)
    frames = [assay_table(assays, key, source) for key in chosen]
    if len(frames) == 2:
        # As in minfi's getBeta, there is no offset.
        betas = from_signals(frames[0].to_numpy(float), frames[1].to_numpy(float), 0)
        return pd.DataFrame(betas, frames[0].index, frames[0].columns), "beta"
    return frames[0], "m" if chosen[0].lower() == "m" else "beta"


def _from_counts(
    value: Any, sheet: SampleTable | None, genome: str | None, choice: Choice, dtype: DTypeLike, source: str
) -> AnnData:
    counts = counts_in(value, source)
    check_same_build(genome, counts.build, source)
    obs = sheet.join(counts.obs, source) if sheet else counts.obs
    calls = ([as_calls(sample, choice, source)] for sample in counts.samples)
    return count_study(calls, obs, required_build(genome or counts.build), dtype=dtype)


def _from_experiment(experiment: Any, values: pd.DataFrame, dtype: DTypeLike, source: str) -> Matrix:
    var = as_frame(slot(experiment, "elementMetadata"))
    assert var is not None
    if slot(ranges := slot(experiment, "rowRanges"), "seqnames") is not None:
        var = from_granges(ranges)
    var.index = first_named("probe", source, var.index, slot(experiment, "NAMES"), values.index)
    obs = samples_of(experiment, values, source)
    return Matrix(np.array(values.to_numpy(dtype).T, order="C"), obs, storable_table(var, source), {}, source)


def read_r(
    path: File,
    *,
    name: str | None = None,
    assay: str | None = None,
    samples: Source | None = None,
    probes: Source | None = None,
    genome: str | None = None,
    scale: Scale | None = None,
    sample_id: str | None = None,
    probes_in: Orientation | None = None,
    context: Context | None = None,
    dtype: DTypeLike = np.float64,
) -> AnnData:
    """Read a matrix, a data frame, ChAMP's list, or a SummarizedExperiment such as minfi's or bsseq's. Needs no R.

    From a SummarizedExperiment, the ``colData`` and the ranges with their build are read too; from a list, ``pd`` and
    ``detP``. The counts of reads in bsseq's BSseq, BiSeq's BSraw, methylKit's methylRawList or methylBase, and
    DMRcaller's GRangesList give a study as :func:`read_bisulfite` does.

    Parameters
    ----------
    path
        A file from R's ``saveRDS`` or ``save``.
    name
        The object to read, if there are several: ``"betas"``, or ``"myNorm$values"`` inside a list.
    assay
        The assay of an experiment. By default its betas, else its M-values, else its only one.
    samples
        A table with a row per sample, or an Illumina sample sheet. Its columns go to ``obs``.
    probes
        A manifest or table of coordinates, or ``"450k"``, ``"epic"`` or ``"epicv2"``: see :func:`read_manifest`.
    genome
        The build of the coordinates, such as ``"hg19"``. It is never guessed.
    scale
        ``"m"`` if the values are M-values, ``"linear"`` for expression. They are stored as they are.
    sample_id
        The column of ``samples`` to join by. By default the one that holds the matrix's ids.
    probes_in
        ``"rows"`` or ``"columns"``, for a matrix whose ids do not show it.
    context
        The cytosines to read from counts, as in :func:`read_bisulfite`. By default CpGs.
    dtype
        ``float32`` halves the memory, and changes results in about their fifth digit.

    Examples
    --------
    >>> import pandas as pd, rdata
    >>> ids = pd.Index(["cg00000029", "cg00000108"], dtype=object)
    >>> rdata.write_rds("betas.rds", pd.DataFrame(dict(s1=[0.81, 0.10], s2=[0.42, 0.12]), index=ids))  # R's saveRDS
    >>> dk.io.read_r("betas.rds").to_df()
        cg00000029  cg00000108
    s1        0.81        0.10
    s2        0.42        0.12
    """
    check_options(scale, dtype, probes, genome)
    file, sheet = Path(path).expanduser(), open_samples(samples, sample_id)
    members = dict(_members(load(file)))
    name = _choose(members, name, file)
    source, chosen = f"{name} in {file}" if name else str(file), members[name]
    if holds_counts(chosen) and assay in (None, *COUNT_ASSAYS):
        if probes is not None or scale not in (None, "beta"):
            raise ValueError(f"{source} holds counts of reads at its own places, so probes= and scale= cannot apply.")
        return _from_counts(chosen, sheet, genome, Choice(None, context), dtype, source)
    if context is not None:
        raise ValueError(f"context= is for counts of reads, which {source} does not hold.")
    if (frame := as_frame(chosen)) is None:
        assays = assays_of(chosen)
        values, named_scale = _assay(assays, assay, source)
        matrix = _from_experiment(chosen, values, dtype, source)
        if "Chromosome" in matrix.var and probes is None:
            check_same_build(genome, build := recorded_build(chosen), source)
            genome = required_build(genome or build)
        elif genome is not None:
            probes = own_probes(matrix, probes, genome)
        found = (as_frame(value) for key, value in assays.items() if re.fullmatch(r"(?i)det(ection)?\W?_?p.*", key))
        if (detection := next(found, None)) is not None:
            matrix.layers["detection_p"] = np.array(detection.to_numpy(dtype).T, order="C")
        return assemble(matrix, sheet, probes, genome, scale or named_scale)

    if assay is not None or isinstance(frame.columns, pd.RangeIndex):
        raise ValueError(f"{source} is a plain table, so it has no assays, and it needs row and column names.")
    in_list = "$" in name or file.suffix.lower() == ".rds"
    beside = name.removesuffix(name.rpartition("$")[2])
    pheno, detection = (as_frame(members.get(beside + key)) if in_list else None for key in ("pd", "detP"))
    sheet = sheet or open_samples(pheno, sample_id)
    matrix = read_matrix(FrameTable(frame, source), probes_in, dtype, sheet.ids if sheet else None)
    if detection is not None:
        if not (among(frame.index, detection.index).all() and among(frame.columns, detection.columns).all()):
            raise ValueError(f"The detP beside {source} lacks some of its probes or samples, or names them otherwise.")
        matrix.layers["detection_p"] = detection.T.reindex(index=matrix.obs.index, columns=matrix.var.index).to_numpy(
            dtype
        )
    return assemble(matrix, sheet, own_probes(matrix, probes, genome), genome, scale or "beta")
