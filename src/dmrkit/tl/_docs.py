"""Docstring fragments for the arguments that tools share."""

from dmrkit._utils.docs import Fragments

_CONTRAST = """
    variable
        The ``obs`` column to test, a list of them to test jointly, or a formula such as ``"~ er:age"``.
    covariates
        ``obs`` columns, ``obsm`` keys or formulas to adjust for.
    group
        The one level to compare with ``reference``; other levels stay in the model. By default all are tested
        jointly.
    reference
        The baseline level; by default the first category, or the first in sorted order.
    subject
        The ``obs`` column that marks paired or repeated samples.
    """
_INFERENCE = """
    inference
        ``"calibrated"`` for p-values that hold their error rate, ``"published"`` for the original tool's.
    correction
        ``"bonferroni"`` for a family-wise ``padj``, ``"fdr_bh"`` for the false discovery rate.
    """

shared_docs = Fragments(
    data="""
        data
            Samples x probes, as an AnnData or a modality of a MuData.
        """,
    contrast=_CONTRAST,
    inference=_INFERENCE,
    design=_CONTRAST.rstrip() + _INFERENCE,
    own_inference="""
        inference
            Only ``"calibrated"``, since this method has no published form.
        correction
            ``"bonferroni"`` for a family-wise ``padj``, ``"fdr_bh"`` for the false discovery rate.
        """,
    n_perms="""
        n_perms
            Permute the whole genome this many times. By default only small studies are permuted, 999 times.
        """,
    always_perms="""
        n_perms
            How often to permute the whole genome; by default 999 times.
        """,
    regions_written="""
        The copy, if asked for. Writes ``varm[key_added]`` (each probe's ``region``, that region's results and
        ``status``) and ``uns[key_added]`` (``params``, ``n_tests`` and ``regions``).
        """,
    given="""
        region
            A PyRanges; the path of a BED file; 1-based text such as ``"chr17:37,700,000-38,000,000"``, or a list of it;
            or a column of ``var``, such as ``"gene"``, whose every label is a region. Regions may overlap.
        """,
    given_written="""
        The copy, if asked for. Writes ``varm[key_added]`` (each probe's best ``region``, its results and ``status``)
        and ``uns[key_added]``: ``params``, ``n_tests``, each region's probes in ``members``, and ``regions``, with
        their ``name``. A table's regions keep its index as their ids; others are numbered from 0.
        """,
    source="""
        layer
            The layer to use instead of ``X``.
        scale
            ``"beta"``, ``"m"`` or ``"linear"``; by default as recorded in ``uns["dmrkit"]``, else betas.
        """,
    target="""
        mod
            The modality of a MuData; by default its only one, or its only one with methylation.
        key_added
            Where to store the result.
        """,
    rng="""
        rng
            The seed of the permutations.
        """,
    run="""
        n_jobs
            Threads; by default the cores that the process may use. The result does not depend on it.
        copy
            Return a copy with the result, and leave ``data`` as it is.
        """,
)
