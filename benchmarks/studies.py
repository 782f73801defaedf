"""The real studies that the benchmarks run on. They are downloaded once, to the folder that ``DMRKIT_DATA`` names."""

import dmrkit as dk


def load(name):
    """Return the methylation of "blood", "breast", "colon" or "tissue"."""
    study = getattr(dk.datasets, name)()
    return study["meth"] if name == "colon" else study
