"""What the user knows to be technical: recorded batches, and probes that only technical causes move."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from dmrkit._core.container import Samples
from dmrkit._design.terms import Names, as_list
from dmrkit._design.variables import as_variable, blank_as_missing
from dmrkit._genome.probe_ids import as_ids, named_by
from dmrkit._kernels.basis import DF, N_ESTIMABLE, Model, complete_basis
from dmrkit._kernels.jit import Bools, Floats, Ints
from dmrkit._utils.log import logger
from dmrkit._utils.text import listing
from dmrkit.pp._confounders.components import all_components, count_above_noise, residual_gram, with_fixed_signs
from dmrkit.pp._confounders.frames import Frame, adjusted_for
from dmrkit.pp._confounders.probes import CentredProbes

_FEWEST_CONTROLS = 10


def _are_labels(column: pd.Series) -> bool:
    """Say whether numbers are those of plates or chips: whole, and shared by several samples each."""
    return pd.api.types.is_numeric_dtype(column) and (column % 1 == 0).all() and 2 * column.nunique() <= len(column)


def batch_columns(samples: Samples, names: Names, rows: Ints) -> Floats:
    """Return ``rows`` x columns: each measure as it is, and an indicator for each level but the first."""
    parts = [np.empty((len(rows), 0))]
    for name in as_list(names):
        for _, whole in samples.table(name).items():
            column = blank_as_missing(whole).iloc[rows]
            if column.isna().any():
                raise ValueError(
                    f"The batch {column.name!r} is missing for {listing(column.index[column.isna()])}. Fill it in, "
                    "or drop those samples."
                )
            # Numbers in obsm are always measures, such as principal components.
            as_levels = samples.has_column(name) and _are_labels(column)
            coded = as_variable(column, tested=False, as_levels=as_levels)
            parts.append(pd.get_dummies(coded.to_frame(), drop_first=True).to_numpy(float))
    return np.hstack(parts)


def control_probes(adata: AnnData, controls: str | Sequence[str]) -> Bools:
    """Return which probes a column of ``var`` marks, or a list names."""
    if isinstance(controls, str):
        if controls not in adata.var:
            raise KeyError(f"controls={controls!r} is not a column of var, which has {listing(adata.var) or 'none'}.")
        marks = pd.Series(adata.var[controls]).astype(object)
        if not marks.dropna().isin([0, 1]).all():
            raise ValueError(f"controls={controls!r} must be True for the control probes and False for the others.")
        chosen = marks.isin([1]).to_numpy()
    else:
        if not pd.api.types.is_list_like(controls) or not all(isinstance(name, str) for name in controls):
            raise TypeError("controls= takes probe ids, or the name of a boolean column of var.")
        ids = as_ids(controls).unique()
        chosen = named_by(ids, adata.var_names)
        if chosen.sum() < len(ids):
            logger.warning("Only %d of the %d control probes are in the data.", chosen.sum(), len(ids))
    if chosen.sum() < _FEWEST_CONTROLS:
        raise ValueError(
            f"Only {chosen.sum()} control probes are in the data. It takes at least {_FEWEST_CONTROLS}, and better "
            "some hundreds, to show a batch."
        )
    return chosen


def control_components(model: Model, probes: CentredProbes, controls: Bools) -> Floats:
    """Return those principal components of the control probes that stand out from their noise, as RUV-2 does."""
    frame = Frame.of(model)
    gram = probes.gram(controls.astype(float))
    # The tested terms are not fitted: whatever the controls share with them is technical too.
    eigenvalues, components = all_components(residual_gram(gram, frame.nuisance))
    if eigenvalues[0] <= 0:
        raise ValueError("The control probes do not vary between the samples, so they show nothing.")
    n_components = count_above_noise(eigenvalues, int(controls.sum()), frame.df + model.n_tested)
    return with_fixed_signs(components[:, :n_components])


def new_columns(model: Model, columns: Floats) -> Bools:
    """Say which technical columns add to the model. Raise if they leave nothing to test."""
    basis = complete_basis(adjusted_for(model, columns))
    if basis.counts[N_ESTIMABLE] < model.n_tested or basis.counts[DF] < 1:
        raise ValueError(
            "The batches or control probes account for all of the tested variable, as when each batch holds one group, "
            "or leave no degrees of freedom. No adjustment can then tell their effects from the variable's."
        )
    # The columns follow the model's own nuisance terms. An aliased one has a row of zeros.
    n_nuisance = len(model.columns) - model.n_tested
    return np.asarray(basis.q[n_nuisance : -model.n_tested].any(axis=1))
