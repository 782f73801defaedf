"""Every format of counts gives the same study."""

import gzip

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from test_read_betas import saved, seeded, text
from test_read_bisulfite import calls, cytosines, depths

import dmrkit as dk
from dmrkit.io._table import streams

TRACK = 'track type="bedGraph" description="my sample {} methylation levels"\n'


def per_cytosine(line, header=""):
    """Make a writer from a function of the chromosome, the 1-based position, the strand, and m of n reads."""
    return lambda cpgs: (
        header + text(line(c, at + s, s, *both[s]) for (c, at), both in cpgs.items() for s in (0, 1) if both[s][1])
    )


def per_cpg(line, header=""):
    return lambda cpgs: header + text(line(c, at, *np.sum(both, axis=0)) for (c, at), both in cpgs.items())


def encode(c, p, s, m, n):
    return [c, p - 1, p, ".", n, "+-"[s], p - 1, p, "0,255,0", n, round(100 * m / n)]


def modbam2bed(n_columns):
    """Three more reads were filtered, and one has a deletion."""

    def line(c, p, s, m, n):
        standard = [c, p - 1, p, "5mC", 1000 * n // (n + 4), "+-"[s], p - 1, p, "0,0,0", n + 4, f"{100 * m / n:.2f}"]
        other = (n - m) // 2 if n_columns == 16 else 0
        return [*standard, n - m - other, m, 3, 0, other][:n_columns]

    return per_cytosine(line)


def eleven_columns(cpgs):
    """Modkit's rows for three modifications."""

    def rows_of(code, share):
        return per_cytosine(lambda c, p, s, m, n: [c, p - 1, p, code, *encode(c, p, s, m, n)[4:10], share(m, n)])(cpgs)

    return (
        rows_of("h", lambda m, n: 0.0) + rows_of("m", lambda m, n: f"{100 * m / n:.2f}") + rows_of("a", lambda m, n: 50)
    )


def nanopolish(c, p, m, n):
    """Write groups of one to three CpGs."""
    size = 1 + n % 3
    return [c, p - 1, p + 2 * size - 3, size, size * n, size * m, f"{m / n:.3f}", "AAAAA" + "CG" * size + "TTTT"]


NANOPOLISH = (
    "chromosome\tstart\tend\tnum_motifs_in_group\tcalled_sites\tcalled_sites_methylated\tmethylated_frequency\t"
    "group_sequence\n"
)
PACBIO = (
    '##pb-cpg-tools-version=3.0.0\n##cmdline="aligned_bam_to_cpg_scores --bam a.bam --threads 2"\n##min-mapq=1\n'
    "#chrom\tbegin\tend\tmod_score\ttype\tcov\test_mod_count\test_unmod_count\tdiscretized_mod_score\n"
)
WRITERS = {
    "modkit in 11 columns": eleven_columns,
    **{f"modbam2bed in {n} columns": modbam2bed(n) for n in (11, 14, 15, 16)},
    "pb-CpG-tools model": per_cpg(lambda c, p, m, n: [c, p - 1, p, 47.1, "Total", n, m, n - m, 100 * m / n], PACBIO),
    "pb-CpG-tools count": per_cpg(lambda c, p, m, n: [c, p - 1, p, 100 * m / n, "hap1", n, m, n - m, 0.9, 0.1]),
    "methylRawDB without strands": per_cytosine(
        lambda c, p, s, m, n: [c, p, p, "*", n, m, n - m], "#CT:CpG\n#RS:base\n"
    ),
    "freqC alone": per_cytosine(
        lambda c, p, s, m, n: [c, p, "FR"[s], n, m / n], "chr\tbase\tstrand\tcoverage\tfreqC\n"
    ),
    "allc": per_cytosine(lambda c, p, s, m, n: [c, p, "+-"[s], "CG" + "ACGT"[n % 4], m, n, 1]),
    "allc with a header and SNPs": per_cytosine(
        lambda c, p, s, m, n: [c, p, "+-"[s], "cgn", m, n, 0, "3,2,3", "0,1,0"],
        "chr\tpos\tstrand\tmc_class\tmc_count\ttotal\tmethylated\tnum_matches\tnum_mismatches\n",
    ),
    "allc of NOMe-seq": per_cytosine(lambda c, p, s, m, n: [c, p, "+-"[s], "AT"[s] + "CGC", m, n, 1]),
    "allc without its last column": per_cytosine(lambda c, p, s, m, n: [c, p, "+-"[s], "CGA", m, n]),
    "allc with merged strands": per_cpg(lambda c, p, m, n: [c, p, "+", "CGN", m, n, 1]),
    "cgmap": per_cytosine(lambda c, p, s, m, n: [c, "CG"[s], p, "CG", "CG", f"{m / n:.2f}", m, n]),
    "nanopolish": per_cpg(nanopolish, NANOPOLISH),
    "f5c": per_cpg(nanopolish, NANOPOLISH.replace("motifs", "cpgs")),
    "bismark": per_cytosine(lambda c, p, s, m, n: [c, p, p, 100 * m / n, m, n - m]),
    "report": per_cytosine(lambda c, p, s, m, n: [c, p, "+-"[s], m, n - m, "CG", "CGT"]),
    "encode": per_cytosine(encode),
    "gembs": per_cytosine(lambda *row: [*encode(*row), "CG", "CG", 30], 'track name="x" visibility=2\n'),
    "modkit": per_cytosine(
        lambda c, p, s, m, n: [
            *[c, p - 1, p, "m,CG,0", n, "+-"[s], p - 1, p, "255,0,0", n, f"{100 * m / n:.2f}"],
            *[m, (n - m) // 2, n - m - (n - m) // 2, 1, 2, 3, 4],
        ]
    ),
    "methyldackel": per_cytosine(lambda c, p, s, m, n: [c, p - 1, p, int(100 * m / n), m, n - m], TRACK.format("CpG")),
    "mergeContext": per_cpg(
        lambda c, p, m, n: [c, p - 1, p + 1, int(100 * m / n), m, n - m], TRACK.format("CpG merged")
    ),
    "vcf2bed": per_cytosine(lambda c, p, s, m, n: [c, p - 1, p, f"{m / n:.3f}", n]),
    "vcf2bed -e": per_cytosine(lambda c, p, s, m, n: [c, p - 1, p, "CG"[s], "CG", "CG", "AACGT", f"{m / n:.3f}", n]),
    "vcf2bed -e -c": per_cytosine(
        lambda c, p, s, m, n: [c, p - 1, p, "CG"[s], "CG", "CG", "AACGT", round(100 * m / n), m, n - m]
    ),
    "mergecg": per_cpg(lambda c, p, m, n: [c, p - 1, p + 1, f"{m / n:.3f}", n, f"C:{m / n:.3f}:{n},G:.:0"]),
    "mergecg -c": per_cpg(lambda c, p, m, n: [c, p - 1, p + 1, round(100 * m / n), m, n - m, "C:.:0,G:0.500:2"]),
    "methylkit": per_cytosine(
        lambda c, p, s, m, n: [f"{c}.{p}", c, p, "FR"[s], n, f"{100 * m / n:6.2f}", f"{100 - 100 * m / n:6.2f}"],
        "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n",
    ),
    "methylkit fractions": per_cytosine(
        lambda c, p, s, m, n: [c, p, "+-"[s], n, m / n, 1 - m / n], "chr\tstart\tstrand\tcoverage\tfreqC\tfreqT\n"
    ),
    "methylRaw": per_cytosine(
        lambda c, p, s, m, n: [c, p, p, "+-"[s], n, m, n - m], "chr\tstart\tend\tstrand\tcoverage\tnumCs\tnumTs\n"
    ),
    "methylRawDB": per_cytosine(lambda c, p, s, m, n: [c, p, p, "+-"[s], n, m, n - m]),
    "dss": per_cytosine(lambda c, p, s, m, n: [c, p, n, m], "chr\tpos\tN\tX\n"),
    "dss with row names": per_cpg(lambda c, p, m, n: [p, c, p, n, m], '"chr"\t"pos"\t"N"\t"X"\n'),
}
READS = st.integers(1, 40).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n)))
CPGS = st.dictionaries(
    st.tuples(st.sampled_from(["chr2", "chr10", "chrX"]), st.integers(1, 12).map(lambda at: 2 * at)),
    st.tuples(READS, READS),
    min_size=1,
    max_size=8,
)


def assert_counts(study, samples):
    order = sorted(set().union(*samples), key=lambda site: (len(site[0]) + 9 * (site[0] == "chrX"), site[1]))
    assert list(study.var_names) == [f"{c}:{at}" for c, at in order]
    expected = np.sum([[sample.get(site, [(0, 0)] * 2) for site in order] for sample in samples], axis=2)
    assert_array_equal(np.dstack([study.layers["methylated"], study.layers["coverage"]]), expected)


@pytest.mark.parametrize("name", WRITERS)
@settings(seeded, max_examples=6)
@given(samples=st.lists(CPGS, min_size=1, max_size=2))
def test_formats(tmp_path, name, samples):
    files = [saved(WRITERS[name](cpgs), tmp_path / f"s{i}") for i, cpgs in enumerate(samples)]
    study = dk.io.read_bisulfite(files, genome="hg38")
    assert_counts(study, samples)
    assert study.layers["coverage"].dtype == study.layers["methylated"].dtype == np.uint16


@settings(seeded, max_examples=15)
@given(CPGS, st.sampled_from(["bismark", "report", "modkit", "dss"]), st.sampled_from(["\n", "\r\n", "\n\n", " \n"]))
def test_blocks_and_line_ends_change_nothing(tmp_path, monkeypatch, cpgs, name, end):
    monkeypatch.setattr(streams, "BLOCK", 50)
    file = saved(gzip.compress(WRITERS[name](cpgs).replace("\n", end).encode()), tmp_path / "a.txt.bgz")
    assert_counts(dk.io.read_bisulfite(file, genome="hg38"), [cpgs])


@pytest.mark.parametrize("extended", [False, True])
def test_modbam2bed_with_joined_strands_and_sites_without_calls(tmp_path, extended):
    rows = [
        ["chr1", 9, 11, "5mC", 800, ".", 9, 11, "0,0,0", 10, "25.00", 6, 2, 2],
        ["chr1", 19, 20, "5mC", 0, "+", 19, 20, "0,0,0", 3, "nan", 0, 0, 3],
        ["chr1", 24, 25, "5mC", 2**63, "+", 24, 25, "0,0,0", 0, "-nan", 0, 0, 0],
        ["chr1", 30, 31, "5mC", 1000, "-", 30, 31, "0,0,0", 4, "0.00", 4, 0, 0],
    ]
    assert depths(tmp_path, text(row if extended else row[:11] for row in rows)) == {10: [8], 30: [4]}


def test_percentages_that_begin_with_unmethylated_sites(tmp_path):
    header = "chr\tbase\tstrand\tcoverage\tfreqC\n"
    low = text(["chr1", 10 * at, "F", 200, 0.5] for at in range(1, 300))
    study = dk.io.read_bisulfite(saved(header + low + "chr1\t9000\tF\t10\t30\n", tmp_path / "a"), genome="hg38")
    assert study.layers["methylated"].tolist() == [[1] * 299 + [3]]
    with pytest.raises(ValueError, match="percentages or fractions"):
        depths(tmp_path, header + low)


def test_a_total_is_no_site(tmp_path):
    assert depths(tmp_path, "chr\tpos\tN\tX\nchr1\t10\t8\t3\nchr1\t20\t1\t1\nTotal\t30\t9\t4\n") == {10: [8], 20: [1]}


def test_counts_never_wrap(tmp_path):
    study = dk.io.read_bisulfite(saved(cytosines([10, 11], 40_000), tmp_path / "a"), genome="hg38")
    assert study.layers["coverage"].item() == study.layers["methylated"].item() == 80_000
    assert study.layers["coverage"].dtype == np.uint32


def test_later_rows_can_be_the_wanted_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK", 50)
    content = calls("m,CHH,0", (5, "+"), (7, "+")) + calls("m,CG,0", (11, "-")) + calls("m,CHH,0", (30, "+"), (35, "+"))
    assert depths(tmp_path, content) == {10: [1]}


def test_a_short_chromosome_is_judged_with_the_others(tmp_path):
    content = calls("m", (10, "+"), (11, "-")) + calls("m", (31, "-")).replace("chr1", "chr2")
    assert list(depths(tmp_path, content)) == [10, 30]


BASES = {"CG": "CGA", "CHG": "CAG", "CHH": "CTC"}
CYTOSINES = [(10, "+", "CG"), (11, "-", "CG"), (20, "+", "CHG"), (22, "-", "CHG"), (30, "-", "CHH")]


@pytest.mark.parametrize(
    "content",
    [
        text(["chr1", at, strand, 1, 0, context, "CNN"] for at, strand, context in CYTOSINES),
        text(["chr1", at - 1, at, "CG"[s == "-"], context, "CN", "NNCNN", "1.000", 1] for at, s, context in CYTOSINES),
        "".join(calls(f"m,{context},0", (at, strand)) for at, strand, context in CYTOSINES),
        text(["chr1", at, strand, BASES[context], 1, 1, 1] for at, strand, context in CYTOSINES),
        text(["chr1", "CG"[s == "-"], at, context, BASES[context][:2], 1.0, 1, 1] for at, s, context in CYTOSINES),
    ],
    ids=["bismark", "biscuit", "modkit", "allc", "cgmap"],
)
def test_contexts(tmp_path, content):
    expected = {None: [10], "CHG": [20, 22], "CHH": [30], "CH": [20, 22, 30], "all": [10, 20, 22, 30]}
    assert {context: list(depths(tmp_path, content, context=context)) for context in expected} == expected


def test_cytosines_after_a_g_are_no_methylation_in_nome_seq(tmp_path):
    rows = [["chr1", at, "+", bases, 1, 2, 1] for at, bases in [(10, "ACGT"), (20, "GCGT"), (30, "GCAT")]]
    assert depths(tmp_path, text(rows)) == {10: [2]}


def test_files_of_one_context(tmp_path):
    dackel = TRACK.format("CHH") + "chr1\t9\t10\t100\t1\t0\nchr1\t10\t11\t100\t1\t0\n"
    assert list(depths(tmp_path, dackel, context="CHH")) == [10, 11]
    assert list(depths(tmp_path, cytosines([10, 11]), context="all")) == [10, 11]
    with pytest.raises(ValueError, match=r"only 'CHH'\. Pick those with context="):
        depths(tmp_path, dackel)


def test_hydroxymethylation(tmp_path):
    content = calls("m", (10, "+")) + calls("h", (20, "+"), (21, "-"))
    assert depths(tmp_path, content, modification="5hmC") == depths(tmp_path, content, modification="h") == {20: [2]}


@pytest.mark.parametrize(
    ("content", "arguments", "match"),
    [
        (cytosines([10]), {"context": "CHH"}, "does not name its cytosines' contexts.*context='all'"),
        (cytosines([10]), {"context": "CpH"}, "context='CpH' is not one of"),
        (cytosines([10]), {"modification": "5hmC"}, "no rows for the modification 'h'"),
        ("chr\tpos\tN\tX\n", {}, "no rows of numbers"),
        ("chr1\t10\t8\t3\n", {}, "give it the header chr, pos, N, X"),
        ("chr\tpos\tN\tX\nchr1\t10\t8\t3\nchr1\t20\t3\t8\n", {}, "Row 2 .* add up"),
        ("chr\tpos\tN\tX\nchr1\t10\t8\tNA\n", {}, "3 columns"),
        ("chr1\t9\t10\t50\t8\n", {}, "read as BISCUIT's BED"),
        ("chr1\t9\t10\t0.500\t8\t0.250\t4\n", {}, "not the counts of one sample"),
        ("chr\tpos\tstrand\tN\tX\nchr1\t10\t?\t8\t3\n", {}, "'\\?' where a strand"),
        (cytosines([10]) + "\t20\t20\t100\t1\t0\n", {}, "Row 2 .* lacks a place"),
        (cytosines([2**32 + 5]), {}, "lacks a place"),
        ("chr1\t10\t+\tCGA\t5\t3\t1\n", {}, "read as allc.* add up"),
        ("chr1\tC\t10\tCG\tCG\t0.5\t4\n", {}, "7 columns.*CGmapTools"),
        (NANOPOLISH + "chr1\t9\t13\t2\t7\t3\t0.4\tACGCG\n", {}, "read as nanopolish's frequencies.* add up"),
        (
            NANOPOLISH.replace("called_sites\t", "") + "chr1\t9\t9\t1\t3\t0.4\tACG\n",
            {},
            "lacks the column 'called_sites'",
        ),
        ("chromosome\tstart\tend\tread_name\tlog_lik_ratio\nchr1\t9\t9\ta\t2.5\n", {}, "calls for single reads"),
    ],
)
def test_refusals(tmp_path, content, arguments, match):
    with pytest.raises(ValueError, match=match):
        depths(tmp_path, content, **arguments)
