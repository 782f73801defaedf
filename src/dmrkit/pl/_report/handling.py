"""The sentences on what was done to a study before its tests, and to its hits after them."""

from collections.abc import Iterable
from pathlib import Path

from anndata import AnnData

from dmrkit._core.container import metadata
from dmrkit._core.params import Params
from dmrkit._core.results import Result, result_keys
from dmrkit.pl._report.wording import unit_of

_DROPPED = {
    "missing": "with too many missing values",
    "failed detection": "with too many values that failed detection",
    "not a CpG": "that are not CpGs",
    "sex chromosome": "on the sex chromosomes",
    "not in every study": "that not all of the joined studies had",
    "masked": "that were masked",
}


def _named(source: object) -> str:
    return Path(str(source)).name


def filters(adata: AnnData, params: Params) -> list[str]:
    """Say what was removed and why, and what was left."""
    sentences, probes = [], f"{unit_of(adata)}s"
    if summed_over := metadata(adata).get("summed_over"):
        sentences.append(f"Reads were summed over {summed_over}.")
    if summed_by := metadata(adata).get("summed_by"):
        sentences.append(f"The reads of each {summed_by} were summed into one sample.")
    for what, noun in (("samples", "samples"), ("probes", probes)):
        if len(dropped := adata.uns.get(f"dropped_{what}", ())):
            counts = dropped["reason"].astype("str").value_counts()
            reasons = [
                f"{count:,} {_DROPPED.get(reason, f'for the reason {reason!r}')}" for reason, count in counts.items()
            ]
            limit = metadata(adata).get("max_missing", {}).get(what)
            rule = "" if limit is None else f" Up to {100 * limit:.3g}% of the values of each could be missing."
            sentences.append(f"We removed {len(dropped):,} of the {noun}: {', '.join(reasons)}.{rule}")
    if (iqr := metadata(adata).get("trimmed_iqr")) is not None:
        sentences.append(f"Values more than {iqr:g} interquartile ranges beyond their probe's quartiles were removed.")
    if used := len(params.get("samples_used", ())):
        of_all = f" of the {adata.n_obs:,}" * (used < adata.n_obs)
        sentences.append(f"The analysis had {used:,}{of_all} samples and {adata.n_vars:,} {probes}.")
    if "dispersion" in params and params.get("null") != "reads":
        sentences.append(
            f"Reads were weighted by a beta-binomial model with a dispersion of {params['dispersion']:.2g}."
        )
    for key in set(params.get("covariates", ())) & set(result_keys(adata)):
        if (found := Result.read(adata, key)).tool == "cell_fractions":
            sentences.append(
                f"The fractions of {found.covariates.shape[1]} cell types were estimated from "
                f"{found.details['n_probes']:,} probes of the reference {_named(found.params['reference'])!r}, by "
                "robust partial correlations (Teschendorff et al. 2017, doi:10.1186/s12859-017-1511-5)."
            )
    return sentences


def biology(tested: Iterable[Params], enriched: Iterable[Params]) -> list[str]:
    """Say where genes came from, and which gene sets were tested."""
    sources = [params.get("annotation_genes") for params in tested if "annotated" in params]
    sentences = [f"Hits were annotated with the genes of {_named(source or 'the manifest')}." for source in sources]
    sentences += [
        f"The gene sets of {_named(params['gene_sets'])} were tested for enrichment, allowing for the number of probes "
        "in each gene (Maksimovic et al. 2021, doi:10.1186/s13059-021-02388-x)."
        + (f" Only hits with a change beyond {params['min_delta']:g} counted." if params.get("min_delta") else "")
        for params in enriched
    ]
    return list(dict.fromkeys(sentences))
