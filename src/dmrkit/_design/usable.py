"""Which samples a design can use, and with what weights."""

import numpy as np
import pandas as pd

from dmrkit._core.container import Samples, metadata
from dmrkit._design.variables import check_spelling
from dmrkit._kernels.jit import Bools, Ints
from dmrkit._utils.log import logger
from dmrkit._utils.text import label, listing


def read_weights(samples: Samples, name: str | None) -> pd.Series:
    """Return each sample's weight. A weight of 0 becomes missing, which drops the sample."""
    if name is None:
        return pd.Series(1.0, index=samples.adata.obs_names)
    column = samples.column(name)
    weights = pd.to_numeric(column, errors="coerce").astype(float)
    invalid = column.notna() & ~weights.between(0, np.inf, inclusive="left")
    if invalid.any():
        raise ValueError(
            f"The weights in {name!r} must be finite numbers of at least 0; they are not for "
            f"{listing(column.index[invalid])}."
        )
    return weights.where(weights > 0)


def complete_rows(table: pd.DataFrame) -> Ints:
    """Return the positions of the samples that have every column, in the order of their ids."""
    missing = table.isna().to_numpy()
    complete = ~missing.any(axis=1)
    lacking = listing(table.columns[missing.any(axis=0)].unique())
    if not complete.any():
        raise ValueError(f"No sample is left after dropping those with a missing value in {lacking}.")
    if not complete.all():
        logger.warning(
            "Dropping %d samples with a missing value in %s: %s.",
            (~complete).sum(),
            lacking,
            listing(table.index[~complete]),
        )
    rows = np.flatnonzero(complete)
    return rows[np.argsort(table.index[rows].to_numpy(str))]


def without_empty(rows: Ints, empty: Bools, ids: pd.Index) -> Ints:
    """Drop the samples that have no value at any probe. In the design, they would be permuted like any other."""
    dropped = ids[rows[empty[rows]]]
    if len(dropped) == len(rows):
        raise ValueError("No sample has any value: all are missing, failed detection or have no reads.")
    if len(dropped):
        logger.warning("Dropping %d samples that have no value at any probe: %s.", len(dropped), listing(dropped))
    return rows[~empty[rows]]


def ordered_by_subject(rows: Ints, subjects: pd.Series) -> tuple[Ints, pd.Series]:
    """Return ``rows`` with the samples of each subject side by side, and the subject of each as text."""
    check_spelling(subjects.iloc[rows])
    labels = subjects.astype(object).map(label)
    ordered = rows[np.argsort(labels.to_numpy(str)[rows], kind="stable")]
    return ordered, labels.iloc[ordered]


def check_groups_have_values(variables: pd.DataFrame, empty: Bools) -> None:
    """Raise if dropping the ``empty`` samples would leave a tested variable only one of its levels."""
    for name, column in variables.items():
        left = column[~empty].unique()
        if len(left) == 1 and column.nunique() > 1:
            lost = column[column != left[0]].unique()
            raise ValueError(f"There are no values or no reads in {listing(lost)}, so {name!r} cannot be tested.")


def check_subjects_of_join(samples: Samples, subjects: pd.Series) -> None:
    """Warn if a subject is in several of the studies that were joined, since each may have numbered its own from 1."""
    label = metadata(samples.adata).get("joined_as", "")
    if label not in samples.adata.obs:
        return
    n_sources = samples.column(label).groupby(subjects, observed=True).nunique()
    if len(shared := n_sources.index[n_sources > 1]):
        logger.warning(
            "%s of %r occur in several of the joined studies, and each is taken as one subject. If they are different "
            "people, give them different ids.",
            listing(shared, limit=3),
            subjects.name,
        )
