"""From a study as it was read to the one that is tested, with its design."""

from pathlib import Path

import pandas as pd
from anndata import AnnData

from dmrkit import pp
from dmrkit._analysis.arguments import Question
from dmrkit._cli.plan import Plan
from dmrkit._core.container import Samples, build_of, metadata
from dmrkit._core.depth import is_sequenced
from dmrkit._core.values import is_methylation
from dmrkit._design.variables import blank_as_missing, check_spelling
from dmrkit._genome.builds import check_build_in_name
from dmrkit._utils.text import listing
from dmrkit.io._annotation.bed import read_bed
from dmrkit.io._table.text import Delimited


def _prepare_arrays(study: AnnData, plan: Plan) -> None:
    """Check the samples, and normalise those that stay. By default, only values as they were read from IDAT files."""
    pp.check_samples(study, sex=plan.sex, person=plan.person or plan.subject, drop=plan.drop or "failed")
    if raw := "technical" in study.obsm and list(metadata(study).get("preprocessing", {})) == ["idats"]:
        pp.control_pcs(study)
    for step in ["type2", "functional"] * raw if plan.normalize is None else plan.normalize:
        if step == "type2":
            pp.correct_type2(study)
        elif step != "none":
            pp.normalize(study, method="quantile" if step == "quantile" else "functional")


def _mask(study: AnnData, name: str | None) -> str | list[str] | pd.DataFrame | None:
    """Return a column of the manifest, the regions of a BED file, or the ids in a file's first column."""
    if name is None or name in study.var:
        return name
    if not (path := Path(name).expanduser()).is_file():
        raise ValueError(f"--mask {name} is no file, and no column of the probes, which have {listing(study.var, 20)}.")
    if name.lower().endswith((".bed", ".bed.gz")):
        check_build_in_name(build_of(study), name)
        return read_bed(path)
    return list(Delimited(path, named=False).read([0]).text(0).dropna())


def clean(study: AnnData, plan: Plan) -> None:
    """Check, normalise and filter a study, and estimate its cell fractions."""
    mask = _mask(study, plan.mask)
    for name in plan.factor:
        column = Samples(study, study).column(name)
        check_spelling(blank_as_missing(column).dropna())
        # Only an ordered Categorical is taken for labels whatever they look like: numbers, dates or doses.
        study.obs[name] = column.astype("category").cat.as_ordered()
    if is_methylation(study) and not is_sequenced(study):
        _prepare_arrays(study, plan)
    elif plan.sex or plan.person or plan.drop or plan.normalize:
        raise ValueError("--sex, --person, --drop and --normalize are for methylation arrays.")
    elif not is_sequenced(study):
        pp.filter_samples(study)
    if plan.cell_fractions is not None:
        pp.cell_fractions(study, plan.cell_fractions)
    pp.filter_probes(study, max_missing=plan.max_missing, drop_sex=plan.drop_sex, mask=mask)
    if is_sequenced(study):
        pp.filter_samples(study)
    if plan.trim is not None:
        pp.trim_outliers(study, iqr=plan.trim)


def prepare(study: AnnData, plan: Plan) -> Question:
    """Clean a study, estimate its confounders, and return what is to be compared."""
    if plan.variable is None:
        raise ValueError("Name the column to test with --variable.")
    clean(study, plan)
    covariates = list(plan.covariates)
    if plan.cell_fractions is not None and "cell_fractions" not in covariates:
        covariates.append("cell_fractions")
    if plan.sva:
        told = plan.some("subject", "comparison", "n_sv", "batch", "controls", "tied", "inference")
        pp.sva(study, plan.variable, covariates=covariates, **told, rng=plan.seed, n_jobs=plan.jobs)
        covariates.append("sva")
    return Question(plan.variable, covariates, plan.group, plan.reference, plan.subject, plan.comparison, plan.weights)
