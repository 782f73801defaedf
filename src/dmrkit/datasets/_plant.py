"""Known regions in a real study, to see what a tool would find there."""

from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import ArrayLike, NDArray
from scipy import special

from dmrkit._analysis.arguments import Procedure, Question
from dmrkit._analysis.study import prepare
from dmrkit._core.container import Data, Samples, metadata, set_metadata
from dmrkit._core.matrices import dense
from dmrkit._core.params import Scale
from dmrkit._core.source import Source
from dmrkit._core.values import Values, read_probes
from dmrkit._design.contrasts import Contrast
from dmrkit._design.design import build_design
from dmrkit._design.shuffles import shuffler
from dmrkit._genome.coordinates import Genome
from dmrkit._kernels.jit import Floats, Ints
from dmrkit._kernels.runs import bounds_from_sizes, bounds_of, members_of, run_ids
from dmrkit._kernels.values import standard_deviations
from dmrkit._regions.given import Given, GivenLike
from dmrkit._utils.checks import as_gap, check_between, check_choice, check_count
from dmrkit._utils.log import quietly
from dmrkit._utils.seeds import Seed, as_seed

type Pattern = Literal["same", "both", "single"]

# Planted regions lie further apart than any caller of small regions smooths.
_APART = 5000


def per_region(n_regions: int, **values: ArrayLike) -> pd.DataFrame:
    """Return a row for each region, from arguments that are one value or one for each."""
    check_count("n_regions", n_regions, 0)
    for name, value in values.items():
        if np.ndim(value) and np.shape(value) != (n_regions,):
            raise ValueError(f"{name} must be one value, or one for each of the {n_regions} regions.")
    table = pd.DataFrame({name: np.broadcast_to(value, n_regions) for name, value in values.items()})
    for row in table.drop_duplicates().itertuples():
        check_count("n_cpgs", row.n_cpgs, 1)
        check_between("effect", row.effect, 0, 100)
        check_choice("pattern", row.pattern, ("same", "both", "single"))
    return table.astype({"pattern": "str", "effect": float})


def signs(bounds: Ints, pattern: NDArray[np.str_], rng: np.random.Generator) -> Floats:
    """Return each probe's direction: its region's; half of a region's each way, in random order; or one's alone."""
    region = run_ids(bounds)
    place = np.argsort(np.argsort(region + rng.random(len(region)))) - bounds[region]
    own = np.select([pattern[region] == "both", pattern[region] == "single"], [1 - 2 * (place % 2), place == 0], 1)
    return own * rng.choice([-1.0, 1.0], len(pattern))[region]


def truth_table(genome: Genome, members: Ints, bounds: Ints, shift: Floats) -> pd.DataFrame:
    """Describe the runs of ``members``, whose probes have these shifts."""
    up, down = (np.logical_or.reduceat(side, bounds[:-1]) for side in (shift > 0, shift < 0))
    direction = pd.Categorical.from_codes(up + 2 * down - 1, pd.Index(["up", "down", "both"]))
    return genome.spans(members, bounds).assign(direction=direction)


def _draw_runs(positions: Ints, sizes: Ints, max_gap: int, rng: np.random.Generator) -> Ints:
    """Return the first probes of runs of close probes, far from each other."""
    clusters = bounds_of(np.diff(positions) <= max_gap)
    room, firsts = clusters[1:][run_ids(clusters)] - np.arange(len(positions)), np.empty(len(sizes), np.int64)
    for done, region in enumerate(np.argsort(-sizes, kind="stable")):
        if not len(free := np.flatnonzero(room >= sizes[region])):
            raise ValueError(
                f"After {done} regions there is no room for another of {sizes[region]} probes within {max_gap} bases "
                "of each other. Lower n_regions or n_cpgs, or raise max_gap."
            )
        firsts[region] = first = rng.choice(free)
        low, high = np.searchsorted(positions, positions[[first, first + sizes[region] - 1]] + [-_APART, _APART])
        room[low:high], room[:low] = 0, np.minimum(room[:low], low - np.arange(low))
    return firsts


def plant(
    data: Data,
    variable: str,
    *,
    n_regions: int = 20,
    n_cpgs: ArrayLike = 5,
    effect: ArrayLike = 0.8,
    pattern: Pattern | ArrayLike = "same",
    max_gap: int = 500,
    region: GivenLike | None = None,
    group: object = None,
    reference: object = None,
    subject: str | None = None,
    layer: str | None = None,
    scale: Scale | None = None,
    mod: str | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Return a copy of a study in which a variable is shuffled, and effects are then added in known regions.

    Analyse it as you would the real study, and :func:`dmrkit.get.recovery` gives the power for effects of this kind.
    ``n_cpgs``, ``effect`` and ``pattern`` are one value, or one for each region.

    Parameters
    ----------
    data
        Samples x probes, as an AnnData or a modality of a MuData.
    variable
        The ``obs`` column to shuffle.
    n_regions
        How many runs of close probes to draw at random.
    n_cpgs
        The number of probes in each.
    effect
        The shift in SDs of a probe's M-values: between the groups, or for one SD of a continuous variable. For
        sequencing counts it is in SDs of the methylated fractions, limited by the reads that are left to change.
    pattern
        ``"same"`` moves a region's probes one way, ``"both"`` half of them each way, and ``"single"`` only one.
    max_gap
        The largest distance between neighbouring probes of a run.
    region
        Plant in these regions instead, given as for :func:`dmrkit.tl.globalp`.
    group
        The level to shift, if there are more than two.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    subject
        The ``obs`` column that marks paired or repeated samples, which the shuffle then follows.
    layer
        The layer to use instead of ``X``; it becomes the copy's ``X``.
    scale
        ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
    mod
        The modality of a MuData; by default the only one that has the result, or else methylation.
    rng
        The seed of the random numbers.

    Returns
    -------
    The copy, without stored results. ``var["effect"]`` has each probe's shift in SDs, and ``uns["truth"]`` the regions.

    Examples
    --------
    >>> adata = dk.datasets.simulate(60, 1000, effect=0)  # in place of your own study
    >>> planted = dk.datasets.plant(adata, "group", n_regions=5, n_cpgs=4, effect=2)
    >>> dk.tl.scan(planted, "group")
    >>> print("power:", dk.get.recovery(planted, "scan")["found"].mean())
    power: 1.0
    """
    question = Question(variable, group=group, reference=reference, subject=subject)
    with quietly():
        study = prepare(Source("plant", data, mod, layer, scale), question, Procedure("published"))
    study.require_one_term()
    source = study.adata
    genome = study.places
    values = study.values
    random = np.random.default_rng(as_seed(rng))
    if region is None:
        table = per_region(n_regions, n_cpgs=n_cpgs, effect=effect, pattern=pattern)
        sizes = table["n_cpgs"].to_numpy(np.int64)
        firsts = _draw_runs(genome.offsets, sizes, as_gap("max_gap", max_gap), random)
        members, bounds = members_of(firsts, firsts + sizes), bounds_from_sizes(sizes)
    else:
        given = Given(study.source, region)
        given.keep(np.zeros(len(genome.columns), np.int8))
        members, bounds = given.probe, given.bounds
        table = per_region(len(bounds) - 1, n_cpgs=np.diff(bounds), effect=effect, pattern=pattern)
    shift = signs(bounds, table["pattern"].to_numpy(str), random) * table["effect"].to_numpy()[run_ids(bounds)]
    truth = truth_table(genome, members, bounds, shift).join(table[["effect", "pattern"]])

    planted = AnnData(
        np.array(dense(values.matrix, methylation=values.scale != "linear")),
        obs=Samples(data, source).obs(),
        var=source.var.copy(),
        obsm=dict(source.obsm),
        uns={"truth": truth},
    )
    set_metadata(planted, **{**metadata(source), "scale": values.scale})
    shuffler(planted, variable, study.design.rows, subject, study.design.comparison, random)()
    effects = np.zeros(planted.n_vars)
    effects[genome.columns[members]] = shift
    planted.var["effect"] = effects
    if values.detection is not None:
        planted.layers["detection_p"] = np.array(dense(values.detection))
    if values.coverage is None:
        _shift(planted, _dose(planted, variable, group, reference), effects, values.scale)
    else:
        planted.layers["coverage"] = np.array(values.coverage)
        _change_reads(planted, _dose(planted, variable, group, reference), effects, random)
    return planted


def _dose(study: AnnData, variable: str, group: object, reference: object) -> Floats:
    """Return how much of the effect each sample gets: centred, with a step of 1 between groups or for one SD."""
    with quietly():
        design = build_design(Samples(study, study), variable, (), Contrast(group, reference), calibrated=False)
    x, dose = design.model.columns[-1], np.zeros(study.n_obs)
    dose[design.rows] = x / (np.ptp(x) if len(np.unique(x)) == 2 else x.std())
    return dose


def _shift(study: AnnData, dose: Floats, effects: Floats, scale: Scale) -> None:
    columns = np.flatnonzero(effects)
    if len(columns):
        values = Values(study, None, scale, np.arange(study.n_obs))
        m = read_probes(values, columns).m_values
        m = m + np.outer(effects[columns] * np.nan_to_num(standard_deviations(m)), dose)
        np.asarray(study.X)[:, columns] = (special.expit(np.log(2) * m) if scale == "beta" else m).T


def _change_reads(study: AnnData, dose: Floats, effects: Floats, rng: np.random.Generator) -> None:
    """Turn reads over at random, from the lowest dose up, so that the proportions move by ``effects`` SDs."""
    depth: Ints = np.asarray(study.layers["coverage"], np.int64)
    columns, betas = np.flatnonzero(effects), np.asarray(study.X)
    methylated = np.rint(np.nan_to_num(betas) * depth).astype(np.int64)
    own, reads, up = methylated[:, columns], depth[:, columns], effects[columns] > 0
    changeable, sds = (
        np.where(up, reads - own, own),
        standard_deviations(np.array(betas[:, columns].T, float, order="C")),
    )
    room = (changeable.sum(axis=0) / reads.sum(axis=0).clip(1)).clip(1e-9)
    chance = np.outer(dose - dose.min(), np.abs(effects[columns]) * np.nan_to_num(sds) / room).clip(max=1)
    methylated[:, columns] += np.where(up, 1, -1) * rng.binomial(changeable, chance)
    study.X = np.where(np.isnan(betas), np.nan, methylated / depth.clip(1))
    study.layers["methylated"] = methylated.astype(np.min_scalar_type(depth.max()))
