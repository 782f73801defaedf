"""Counts of phased reads: a file for each haplotype of each subject."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import DTypeLike

from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._assemble import open_samples
from dmrkit.io._counts.choice import Choice, Context
from dmrkit.io._counts.files import read_files
from dmrkit.io._counts.naming import check_distinct, name_files
from dmrkit.io._table.tables import File, Source

type PhasedFiles = Sequence[File] | Mapping[str, Sequence[File]]

# modkit writes P_1.bed or P_hp1.bedmethyl, and pb-CpG-tools P.hap1.bed. Without a prefix, the folder is the subject.
_PHASED = re.compile(r"(?i)(?:(?P<subject>.*?)[._-])??(?:haplotype|hap|hp|h)?[_-]?(?P<haplotype>(?<!\d)[12])")
_UNPHASED = re.compile(r"(?i)(.*[._-])?(combined|ungrouped|total)")
_HAPLOTYPES = ("hap1", "hap2")


def _pairs_by_name(files: Sequence[File]) -> dict[str, list[Path]]:
    """Return each subject's two files, as their names pair them."""
    paths = name_files(files)
    unphased = np.array([bool(_UNPHASED.fullmatch(stem)) for stem in paths.index], bool)
    if unphased.any():
        logger.info("Leaving out %s, whose reads are not of one haplotype.", listing(p.name for p in paths[unphased]))

    found: dict[tuple[Path, str], dict[str, Path]] = {}
    for stem, path in paths[~unphased].items():
        match = _PHASED.fullmatch(str(stem))
        if match is None:
            raise ValueError(
                f"The name of {path} does not end with its haplotype, as in P1_1.bed or P1.hap2.bed. Give files= as "
                "{subject: (first, second)}."
            )
        own = found.setdefault((path.absolute().parent, match["subject"] or ""), {})
        if match["haplotype"] in own:
            raise ValueError(f"{own[match['haplotype']]} and {path} are the same haplotype of one subject.")
        own[match["haplotype"]] = path
    for own in found.values():
        if len(own) < 2:
            raise ValueError(f"{listing(own.values())} lacks the file of its other haplotype, in the same folder.")

    prefixes = pd.Index([prefix for _, prefix in found])
    folders = pd.Index([folder.name for folder, _ in found])
    subjects = prefixes if prefixes.is_unique and all(prefixes) else folders
    if not subjects.is_unique:
        raise ValueError("Neither the files' names nor their folders' tell the subjects apart. Give files= as a dict.")
    return {subject: [own["1"], own["2"]] for subject, own in zip(subjects, found.values(), strict=True)}


def read_haplotypes(
    files: PhasedFiles,
    *,
    genome: str,
    samples: Source | None = None,
    modification: str | None = None,
    context: Context | None = None,
    sample_id: str | None = None,
    dtype: DTypeLike = np.float64,
    store: File | None = None,
) -> AnnData:
    r"""Read phased counts, as modkit and pb-CpG-tools write them, for :func:`dmrkit.tl.allele_specific`.

    Parameters
    ----------
    files
        The two haplotypes' files by subject, or paths whose names end with the haplotype: ``P1_1.bed``,
        ``P1_hp1.bedmethyl`` or ``P1.hap1.bed.gz``. Where those names do not tell the subjects apart, their folders do.
        Files named ``combined`` or ``ungrouped`` are left out. Any format of :func:`read_bisulfite` will do.
    genome
        The build that the reads were aligned to.
    samples
        A table with a row per subject. Its columns go to ``obs``.
    modification, context, sample_id, dtype, store
        As for :func:`read_bisulfite`.

    Returns
    -------
    Haplotypes x sites, as from :func:`read_bisulfite`, with ``obs["subject"]`` and ``obs["haplotype"]``.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("P1.hap1.bed").write_text("chr1\t100\t101\t90.0\thap1\t10\t9\t1\t90.0\n")  # as from pb-CpG-tools
    >>> _ = Path("P1.hap2.bed").write_text("chr1\t100\t101\t25.0\thap2\t8\t2\t6\t25.0\n")
    >>> dk.io.read_haplotypes(["P1.hap1.bed", "P1.hap2.bed"], genome="hg38").obs
            subject haplotype
    P1_hap1      P1      hap1
    P1_hap2      P1      hap2
    """
    given = files if isinstance(files, Mapping) else _pairs_by_name(files)
    pairs = {str(subject): own for subject, own in given.items()}
    if not pairs:
        raise ValueError("files= holds no files of haplotypes.")
    for subject, own in pairs.items():
        if isinstance(own, str | Path) or len(own) != 2:
            raise ValueError(f"{subject!r} needs two files, one for each haplotype, and has {own!r}.")

    subjects = pd.DataFrame(index=pd.Index(list(pairs)))
    if (sheet := open_samples(samples, sample_id)) is not None:
        subjects = sheet.join(subjects, "the files")
    obs = subjects.drop(columns=["subject", "haplotype"], errors="ignore").iloc[np.arange(len(pairs)).repeat(2)]
    obs.insert(0, "subject", pd.Categorical(obs.index))
    obs.insert(1, "haplotype", pd.Categorical(_HAPLOTYPES * len(pairs)))
    obs.index = pd.Index([f"{subject}_{name}" for subject in pairs for name in _HAPLOTYPES])

    paths = pd.Series([Path(file).expanduser() for own in pairs.values() for file in own], obs.index)
    check_distinct(paths)
    return read_files(paths, obs, genome, Choice(modification, context), dtype=dtype, store=store)
