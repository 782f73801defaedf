"""Rows and columns that sum up or describe the others, told by their names."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dmrkit._kernels.jit import Bools

_GAP = r"[\W_]"
_SUMS = "totals?|sums?|means?|averages?|avg|medians?|summe|gesamt|mittelwert|somme|moyenne"
_SPREADS = rf"sd|std|st{_GAP}?dev|std{_GAP}dev|standard{_GAP}deviation|variance|iqr|min|minimum|maximum"
_WHOLE = rf"((grand|sub|overall|col|column|row|sample|probe|gene){_GAP}*)?"
# HTSeq and STAR end their counts with the reads that went to no gene.
_UNASSIGNED = r"__[a-z_]+|N_(unmapped|multimapping|noFeature|ambiguous)"
_TOTAL = rf"(?i){_GAP}*{_WHOLE}({_SUMS})([ _(][a-z _=()]*(\d+[a-z ]*\))?)?{_GAP}*|{_UNASSIGNED}"
_ANNOTATION = (
    rf"(?i)(.*{_GAP})?(maf|eaf)({_GAP}.*)?|(af|.*(gnomad|1000g|eur|afr|amr|eas|sas|snp){_GAP}*af)|(.*allele{_GAP}*)?freq"
    rf"(uency)?|gc({_GAP}*(content|percent|fraction))|(gene|transcript|effective)?{_GAP}*length|dist(ance)?({_GAP}*to)?"
    rf"({_GAP}*(tss|gene|snp))?|(n|num){_GAP}*(cpgs?|snps?|missing|samples)|cpg{_GAP}*(count|density)|mapq|icc|cv|var"
    rf"|max|range|count|log2?{_GAP}*(fc|fold{_GAP}*change)|delta{_GAP}*beta|aveexpr|basemean|fdr|padj|q{_GAP}*val(ue)?"
    rf"|call{_GAP}*rate|missing(ness|{_GAP}*rate)?|entrez{_GAP}*gene{_GAP}*id"
)
_COMPOUND = rf"(?i)({_SUMS}|{_SPREADS}|max){_GAP}\D*|\D*{_GAP}({_SUMS}|{_SPREADS}|max)|(mean|median)(beta|m|meth|expr)"


def _match(names: pd.Index, pattern: str) -> Bools:
    text = names.astype("str")
    if text.hasnans or not text.str.isascii().all():
        return text.str.fullmatch(pattern)
    # pandas would first parse the pattern in Python, which for each batch of rows takes half as long as reading it.
    return np.array(pc.match_substring_regex(pa.array(text), f"^({pattern})$"))


def totals(names: pd.Index) -> Bools:
    """Say which names are those of totals and means, as no probe, gene, chromosome or sample is."""
    return _match(names, _TOTAL)


def not_genes(names: pd.Index) -> Bools:
    """Say which names are those of any summary. MAF is a gene, and so is MAX unless there is a MIN."""
    with_max = "|max" * bool(_match(names, "(?i)min").any())
    return totals(names) | _match(names, rf"(?i){_WHOLE}({_SPREADS}{with_max})")


def not_probes(names: pd.Index) -> Bools:
    """Say which names are those of a summary or of numeric annotation."""
    return not_genes(names) | _match(names, _ANNOTATION) | _match(names, _COMPOUND)


def not_samples(names: pd.Index) -> Bools:
    """Say the same of the names beside those of samples, which may all be means, or have Illumina's AVG_Beta."""
    found, illumina = not_probes(names), _match(names, rf"(?i).*(avg|average){_GAP}*(beta|nbeads.*)")
    if illumina.sum() > 1 or _match(names, "(?i).*(detection|pval|signal).*").any():
        found &= ~illumina
    return _match(names, rf"{_ANNOTATION}|{_SUMS}|{_SPREADS}") if found.all() else found
