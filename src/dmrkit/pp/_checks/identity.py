"""Whose DNA each sample is, from the probes that measure common SNPs."""

import numpy as np
import pandas as pd
from scipy import special
from scipy.sparse.csgraph import connected_components

from dmrkit._core.container import Samples, build_of
from dmrkit._core.values import read_probes
from dmrkit._design.variables import blank_as_missing
from dmrkit._genome.builds import is_mouse
from dmrkit._genome.coordinates import base_ids
from dmrkit._genome.probe_ids import is_snp
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._utils.text import listing
from dmrkit.pp._checks.earlier import Earlier
from dmrkit.pp._checks.findings import Checked, Finding
from dmrkit.pp._distributions import array_values

SAME_PERSON = 0.85
"""The correlation of two samples' SNP betas. Strangers have about 0.1, and siblings 0.55."""
MIXED = 0.1
_FEWEST_SNPS = 20
# The SD of a genotype's beta between the samples at one SNP, and between SNPs.
_NOISE, _BETWEEN_SNPS = 0.02, 0.045
_SHARES = np.arange(26) / 50
# Background narrows the range of a sample's betas, and a bias of the dyes moves its heterozygotes.
_RANGES, _BENDS = (grid.reshape(-1, 1) for grid in np.meshgrid(np.linspace(0.9, 1.2, 7), np.linspace(-0.3, 0.3, 5)))
# The SNPs were chosen to have both alleles about equally often.
_PAIRS = np.outer([0.25, 0.5, 0.25], [0.25, 0.5, 0.25])
# Illumina's SNPs for identity, by their rs numbers. Most of the thousands of others on the MSA have a rare allele, at
# which strangers agree.
_COMMON = (
    *(133860, 213028, 264581, 348937, 472920, 654498, 715359, 739259, 798149, 845016, 877309),
    *(939290, 951295, 966367, 1019916, 1040870, 1414097, 1416770, 1467387, 1484127, 1495031, 1510189),
    *(1510480, 1520670, 1941955, 1945975, 2032088, 2125573, 2208123, 2235751, 2385226, 2468330, 2521373),
    *(2804694, 2857639, 2959823, 3818562, 3936238, 4331560, 4742386, 5926356, 5931272, 5936512, 5987737),
    *(6426327, 6471533, 6546473, 6626309, 6982811, 6991394, 7660805, 7746156, 9292570, 9363764, 9839873),
    *(10033147, 10457834, 10774834, 10796216, 10846239, 10882854, 10936224, 11034952, 11249206, 13369115),
)


def _telling_snps(ids: pd.Index) -> Ints:
    """Return the positions of the probes for Illumina's common SNPs or, on an array without them, for any SNP."""
    snps = np.flatnonzero(is_snp(ids))
    common = snps[base_ids(ids[snps]).isin([f"rs{number}" for number in _COMMON])]
    return common if len(common) >= _FEWEST_SNPS else snps


def _centres(betas: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return samples x SNPs x genotypes: the mean and variance that the other samples lead one to expect."""
    called = (np.digitize(betas, [0.3, 0.7])[..., None] == np.arange(3)) & ~np.isnan(betas)[..., None]
    counts = called * weights[:, None, None]
    sums = counts * np.nan_to_num(betas)[..., None]
    typical = (sums.sum(axis=(0, 1)) + np.array([0.08, 0.5, 0.92])) / (counts.sum(axis=(0, 1)) + 1)
    prior = (_NOISE / _BETWEEN_SNPS) ** 2
    others = counts.sum(axis=0) - counts + prior
    return (sums.sum(axis=0) - sums + prior * typical) / others, _NOISE**2 * (1 + 1 / others)


def _log_likelihoods(betas: Floats, centres: Floats, variances: Floats) -> Floats:
    """Return that of each share of a second person's DNA, over both persons' genotypes and the sample's distortions."""
    betas, centres, variances = (each[~np.isnan(betas)] for each in (betas, centres, variances))
    share, restored = _SHARES[:, None, None, None], 0.5 + _RANGES * (betas - 0.5) + _BENDS * betas * (1 - betas)
    mixed = (1 - share) * centres[:, :, None] + share * centres[:, None]
    squares = (restored[:, None, :, None, None] - mixed) ** 2 / variances[:, :, None]
    # Student's t with 3 degrees of freedom, since some SNPs are poor in any sample.
    densities = np.tensordot(1 / (3 + squares) ** 2 / np.sqrt(variances[:, :, None]), _PAIRS)
    slopes = _RANGES + _BENDS * (1 - 2 * betas)
    return special.logsumexp(np.log(densities * slopes[:, None]).sum(axis=-1), axis=0)


def foreign_shares(betas: Floats, types: Ints) -> Floats:
    """Return each sample's likeliest share of foreign DNA. Each type of probe has its own distortions."""
    shares, parts = np.zeros(len(betas)), [betas[:, types == kind] for kind in np.unique(types)]
    # In the second round, mixed samples count less for the betas of the genotypes.
    for _ in range(2):
        weights = np.exp(-((shares / MIXED) ** 2))
        logs = [list(map(_log_likelihoods, part, *_centres(part, weights))) for part in parts]
        shares = _SHARES[np.sum(logs, axis=0).argmax(axis=1)]
    return shares


def _mismatches(alike: pd.DataFrame, persons: pd.Series, *, inbred: bool) -> list[Finding]:
    """Name the samples that match another person's, and those that do not match most of their own person's."""
    findings, codes = [], pd.factorize(persons)[0]
    for code, (sample, row) in zip(codes, alike.iterrows(), strict=True):
        own = (codes == code) & (code >= 0)
        same, different = row >= SAME_PERSON, row < SAME_PERSON
        if not inbred and len(twins := row.index[same & ~own]):
            findings.append(Finding(sample, "flagged", "duplicate", f"has the genotype of {listing(twins, limit=3)}"))
        if (different & own).sum() > (same & own).sum():
            others = listing(row.index[different & own], limit=3)
            detail = f"has another genotype than {others} of the same {persons.name}"
            findings.append(Finding(sample, "flagged", "swap", detail))
    return findings


def _as_checked_before(earlier: Earlier, persons: pd.Series, *, inbred: bool) -> Checked:
    """Return what was found while there were SNP probes. A new column of persons is compared with those genotypes."""
    metrics = earlier.measures(["genotype", "closest_genotype", "foreign_dna"], persons.index)
    findings = earlier.found(["mixture"], persons.index)
    if "genotype" in metrics and persons.name not in (None, earlier.person):
        genotypes = metrics["genotype"].dropna()
        alike = pd.DataFrame(np.equal.outer(*[genotypes.to_numpy()] * 2), genotypes.index, genotypes.index, float)
        findings += _mismatches(alike.mask(np.eye(len(alike), dtype=bool)), persons[alike.index], inbred=inbred)
    else:
        findings += earlier.found(["duplicate", "swap"], persons.index)
    complete = not metrics.empty and persons.index.isin(earlier.metrics.index).all()
    return Checked(metrics, findings, [] if complete else ["identity, as there are too few SNP probes (rs)"])


def check_identity(samples: Samples, person: str | None, usable: pd.Index, earlier: Earlier) -> Checked:
    """Compare the genotypes of all ``usable`` samples, and look for a second one in each."""
    adata = samples.adata
    persons = pd.Series(np.nan, adata.obs_names) if person is None else blank_as_missing(samples.column(person))
    inbred = is_mouse(build_of(adata))
    table = pd.DataFrame(index=usable)
    if len(columns := _telling_snps(adata.var_names)):
        table = pd.DataFrame(read_probes(array_values(adata), columns).betas.T, adata.obs_names).loc[usable]
    if (table := table.dropna(thresh=_FEWEST_SNPS)).empty:
        return _as_checked_before(earlier, persons, inbred=inbred)
    alike = table.T.corr(min_periods=_FEWEST_SNPS).mask(np.eye(len(table), dtype=bool))
    findings = _mismatches(alike, persons[table.index], inbred=inbred)
    # Samples of one person, or mice of one strain, share a number.
    genotypes = 1 + connected_components(alike.to_numpy() >= SAME_PERSON)[1]
    metrics = pd.DataFrame({"genotype": genotypes, "closest_genotype": alike.max(axis=1)})
    if inbred:
        return Checked(metrics, findings, ["duplicates and mixtures, as the mice of a strain have one genotype"])

    designs = pd.DataFrame(adata.var).iloc[columns].filter(regex="^(design|type$)")
    types = pd.factorize(designs.iloc[:, 0])[0] if designs.shape[1] else np.zeros(len(columns), np.int64)
    shares = pd.Series(foreign_shares(table.to_numpy(), types), table.index)
    for sample, share in shares[shares >= MIXED].items():
        detail = f"about {share:.0%} of its DNA is another person's, or it is a tumour that has lost alleles"
        findings.append(Finding(sample, "flagged", "mixture", detail))
    return Checked(metrics.assign(foreign_dna=shares), findings, [])
