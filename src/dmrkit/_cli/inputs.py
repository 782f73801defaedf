"""From the command's arguments to a study."""

import math
import re
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import anndata
import pandas as pd
from anndata import AnnData

from dmrkit import io, pp
from dmrkit._cli.options import FORMATS
from dmrkit._core.container import Data, build_of, modality, record_build, set_metadata
from dmrkit._core.values import is_methylation
from dmrkit._genome.builds import check_same_build, required_build
from dmrkit._utils.elements import read_element
from dmrkit._utils.files import note_input
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.io._assemble import open_samples
from dmrkit.io._idat.pairs import idats_in
from dmrkit.io._zarr import is_by_probes, open_store

_OF_READS = ("min_depth", "context", "modification")


def _stored(path: Path) -> AnnData:
    if not path.exists():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        if path.is_dir() and is_by_probes(path):
            return io.read_zarr(path)
        if path.suffix.lower() != ".h5mu":
            return read_element(open_store(path)) if path.is_dir() else anndata.read_h5ad(path)
        import mudata  # noqa: PLC0415 (slow to import)

        both = mudata.read_h5mu(path)
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is cut short, or not a file of AnnData or MuData: {error}") from error
    study = modality(both, None)
    study.obs = pd.DataFrame(study.obs).join(both.obs.drop(columns=study.obs.columns, errors="ignore"))
    return study


def _format_of(source: Path, *, several: bool) -> str:
    named = next(name for name, pattern in FORMATS.items() if re.search(pattern, source.name, re.I))
    # A folder may be called as its GEO series is.
    if named == "idat" or (source.is_dir() and (named == "matrix" or (named == "geo" and any(idats_in(source))))):
        return "idat"
    return "bisulfite" if several else named


def _idats(options: Namespace, store: Path | None, scratch: Path) -> AnnData:
    store = store or (scratch / "values.zarr" if find_spec("dask") else None)
    if store is None:
        logger.warning("The whole study is held in memory. To keep it on disk: pip install 'dask[array]'.")
    named = {name: getattr(options, name) for name in ("samples", "sample_id", "probes", "genome")}
    return io.read_idats(options.betas, store=store, **named)


def _read(options: Namespace, store: Path | None, scratch: Path) -> AnnData:
    source, *more = options.betas
    kind = options.format or _format_of(Path(source).expanduser(), several=bool(more))
    if options.command != "qc" and options.variable is None and kind not in ("sumstats", "anndata"):
        raise ValueError("Name the column to test with --variable or, for a table of p-values, pass --format sumstats.")
    if more and kind not in ("bisulfite", "idat"):
        raise ValueError(f"--format {kind} takes one file, not {len(options.betas)}.")
    of_reads = {name: value for name in _OF_READS if (value := getattr(options, name)) is not None}
    unusable = [name for name in of_reads if kind != "bisulfite" and (kind, name) != ("r", "context")]
    if unusable:
        raise ValueError(f"{unusable[0]}= is for files of counts, but {source} is read as --format {kind}.")
    if options.assay and kind != "r":
        raise ValueError(f"--assay is for R files, but {source} is read as --format {kind}.")
    if options.store and kind not in ("matrix", "bisulfite", "idat"):
        raise ValueError(f"--store is for a matrix, IDAT files or counts, but {source} is read as --format {kind}.")
    if kind in ("idat", "anndata"):
        # These are folders, or are opened by other libraries, so no reader takes note of them.
        for path in filter(Path.exists, (Path(name).expanduser() for name in options.betas)):
            note_input(path)
    if kind == "idat":
        return _idats(options, store, scratch)
    probes, genome = options.probes[-1] if options.probes else None, options.genome
    zero_based = {None: None, 0: True, 1: False}[options.positions_from]
    if probes is not None and zero_based is not None:
        probes = io.read_manifest(probes, genome=genome, zero_based=zero_based)
    samples, placed = {"samples": options.samples, "sample_id": options.sample_id}, {"probes": probes, "genome": genome}
    table: dict[str, Any] = samples | placed | {"probes_in": options.probes_in}
    if kind == "matrix":
        values = (source, options.name) if options.name else source
        return io.read_betas(values, scale=options.scale or "beta", store=store, **table)
    if kind == "r":
        return io.read_r(source, name=options.name, assay=options.assay, scale=options.scale, **of_reads, **table)
    if kind == "bisulfite":
        # Sites that could not be tested, or that the filter would drop, are never held.
        n_files = len(options.betas)
        needed = min(2, n_files) if options.max_missing is None else (1 - options.max_missing) * n_files
        of_reads["min_samples"] = max(math.ceil(needed - 1e-9), 1)
        return io.read_bisulfite(
            options.betas, genome=genome, zero_based=zero_based, store=store, **of_reads, **samples
        )
    if kind == "sumstats":
        return io.read_sumstats(source, zero_based=zero_based, **placed)
    if kind == "geo":
        study = io.read_geo(source, scale=options.scale or "beta", **placed)
    else:
        study = _stored(Path(source).expanduser())
        if probes is not None:
            pp.add_coordinates(study, probes, genome=genome)
        check_same_build(genome, build_of(study), source)
        set_metadata(study, **({"scale": options.scale} if options.scale else {}))
        if genome:
            record_build(study, required_build(genome))
    if (sheet := open_samples(**samples)) is not None:
        study.obs = sheet.join(pd.DataFrame(study.obs), source)
    return study


def read(options: Namespace, store: Path | None, scratch: Path) -> AnnData:
    """Read the study with the reader that its name or ``--format`` calls for.

    ``store`` is where the store that ``--store`` asks for is made. Without one, the study may lie in ``scratch``.
    """
    if options.store and store is None:
        store = scratch / "values.zarr"
    study = _read(options, store, scratch)
    if getattr(options, "as_is", None):
        set_metadata(study, as_is=options.as_is)
    return study


def read_expression(options: Namespace, study: AnnData) -> AnnData | None:
    """Read the expression that goes with a study: from its own file, or the one placed modality of an h5mu."""
    if options.expression is None:
        if (source := Path(options.betas[0]).expanduser()).suffix.lower() != ".h5mu":
            return None
        import mudata  # noqa: PLC0415 (slow to import)

        others = [one for one in mudata.read_h5mu(source).mod.values() if not is_methylation(one)]
        usable = len(others) == 1 and is_methylation(study) and (options.genes or "Start" in others[0].var)
        return others[0] if usable else None
    rna = io.read_expression(options.expression, genes=options.genes, genome=build_of(study))
    if "Start" not in rna.var:
        raise ValueError(f"The genes of {options.expression} have no positions. Give a GTF or a table with --genes.")
    if rna.obs_names.intersection(study.obs_names).empty:
        raise ValueError(
            f"{options.expression} has samples such as {listing(rna.obs_names[:3])}, and the methylation "
            f"{listing(study.obs_names[:3])}. Give a sample the same id in both."
        )
    return rna


def joined(study: AnnData, expression: AnnData | None) -> Data:
    """Return a study together with its expression, if it has any."""
    if expression is None:
        return study
    import mudata  # noqa: PLC0415 (slow to import)

    return mudata.MuData({"meth": study, "rna": expression})
