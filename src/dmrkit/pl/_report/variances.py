"""What a result's calibration found out about the samples' variances."""

from dmrkit._core.params import Params
from dmrkit._utils.text import listing


def note(params: Params) -> str:
    """Say how unequal the variances are, and what that has cost. Results of earlier releases record less of it."""
    sentences = []
    if "sd_ratio" in params and "single_samples" not in params:
        sentences.append(f"The samples' SDs differ with the tested variable by a ratio of {params['sd_ratio']:.2f}.")
    if "reduction" in params:
        reduction = round(params["reduction"], 2)
        done = "were not reduced" if reduction == 1 else f"were divided by {reduction:.2f}"
        sentences.append(f"The strongest probes' statistics {done} to allow for unequal variances.")
    return " ".join(sentences)


def warning(params: Params) -> str:
    """Name the samples that are probably mislabelled, if there are any."""
    suspects = params.get("suspect_samples", ())
    if not len(suspects):
        return ""
    return f"Probably mislabelled, at the cost of hits: {listing(suspects)}. Correct or drop them, and test again."
