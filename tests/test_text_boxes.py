"""In every plot, at the width of a page and of a column, no text collides with another or leaves the figure."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D
from mudata import MuData

import dmrkit as dk

LEVELS = ["Solid Tissue Normal", "Primary Tumour, untreated", "Metastatic after chemotherapy", "Recurrent Tumour"]
SIZES = {"page": (9, 6), "column": (5, 4.5)}
# These have several panels.
TALLER = {"region": 1.4, "components": 1.5}
CELLS = ["Neutrophils", "CD4 memory T cells", "CD8 T", "B cells", "NK", "Monocytes", "Eosinophils"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    random = np.random.default_rng(0)
    study = dk.datasets.simulate(48, 900, n_regions=6, effect=3)
    study.obs["histological_diagnosis"] = np.where(study.obs["group"] == "case", *LEVELS[1::-1])
    study.obs["stage"] = pd.Categorical.from_codes(np.arange(48) % 4, LEVELS)
    study.obs["plate"] = np.arange(48) // 12
    study.X[5] = random.permutation(study.X[5])
    study.var["gene"] = [f"LINC0{j // 3:04}-AS1" for j in range(900)]
    study.var["island_relation"] = np.tile(["Island", "N_Shore", "OpenSea"], 300)
    study.obsm["cell_fractions"] = pd.DataFrame(random.dirichlet(np.arange(7, 0, -1), 48), study.obs_names, CELLS)
    variable = "histological_diagnosis"
    for tool in (dk.tl.ewas, dk.tl.scan, dk.tl.dmrff, dk.tl.compare_fractions):
        tool(study, variable)
    dk.tl.rda_region(study, ["stage", "age"], region="chr1")
    dk.tl.segment_blocks(study)
    dk.tl.null_check(study, "ewas", n_shuffles=3)
    dk.pp.pca(study)
    hits = study.var["gene"][study.varm["ewas"]["padj"] < 0.05].unique()
    sets = {f"negative regulation of transcription by RNA polymerase {n}": hits[n:][:15] for n in range(12)}
    dk.tl.enrich(study, "ewas", gene_sets=sets, min_genes=1)

    genes = pd.DataFrame(random.normal(8, 1, (2, 48)), ["SIM2", "HLCS"], study.obs_names)
    places = {"chrom": "chr1", "start": study.var["Start"].iloc[[0, 9]].to_numpy(), "end": 10**6}
    both = MuData({"meth": study, "rna": dk.io.read_expression(genes.assign(**places), genome="simulated")})
    dk.tl.eqtm(both)
    cohorts = {f"The {name} birth cohort": study[i::2].copy() for i, name in enumerate(["northern", "southern"])}
    combined = dk.tl.meta({name: dk.tl.cohort_summary(own, "age") for name, own in cohorts.items()})
    dk.datasets.simulate_idats(folder := tmp_path_factory.mktemp("boxes") / "idats", 8, 400)
    arrays = dk.io.read_idats(folder / "SampleSheet.csv", probes=folder / "manifest.csv", genome="simulated")
    dk.pp.check_samples(arrays)
    return {"study": study, "both": both, "combined": combined, "arrays": arrays}


CALLS = [
    ("block_heatmap", "study", (), {"region": "chr1"}),
    ("cell_fractions", "study", (), {}),
    ("components", "study", (), {"color": ["stage", "age"]}),
    ("controls", "arrays", (), {}),
    ("densities", "arrays", (), {}),
    ("enrichment", "study", (), {}),
    ("eqtm", "both", (), {"color": "stage"}),
    ("forest", "combined", (), {}),
    ("genomic_context", "study", ("ewas",), {}),
    ("heatmap", "study", ("ewas",), {"annotations": ["stage", "age", "sex"]}),
    ("heatmap", "study", ("scan",), {"groupby": "stage"}),
    ("identity", "arrays", (), {}),
    ("manhattan", "study", ("ewas",), {"n_labels": 10}),
    ("null_check", "study", (), {}),
    ("overlap", "study", (["ewas", "scan", "dmrff"],), {}),
    ("overlap", "study", (["ewas", "scan", "dmrff", "rda"],), {}),
    ("probe", "study", (), {"groupby": "stage"}),
    ("qq", "study", ("ewas",), {}),
    ("rda_biplot", "study", (), {}),
    ("region", "study", ("scan",), {"others": "dmrff"}),
    ("region", "both", ("scan", "chr1"), {}),
    ("sex", "arrays", (), {}),
    ("volcano", "study", ("ewas",), {"n_labels": 10}),
]


def outline(text, renderer):
    """Return the corners of a text's box, a pixel inside it. A slanted text gets a slanted box."""
    box, angle = Text.get_window_extent(text, renderer), text.get_rotation()
    text.set_rotation(0)
    width, height = np.array(Text.get_window_extent(text, renderer).size) / 2 - 1
    text.set_rotation(angle)
    corners = [(-width, -height), (width, -height), (width, height), (-width, height), (-width, -height)]
    return Path(Affine2D().rotate_deg(angle).translate(*(box.p0 + box.p1) / 2).transform(corners))


def drawn_texts(figure, monkeypatch):
    """Draw a figure, and return each text that ends up in it with its outline."""
    canvas, texts = FigureCanvasAgg(figure), []
    original = Text.draw

    def noting(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts.append(text)
        original(text, renderer)

    monkeypatch.setattr(Text, "draw", noting)
    canvas.draw()
    return [(text.get_text(), outline(text, canvas.get_renderer())) for text in dict.fromkeys(texts)]


def faults(figure, monkeypatch):
    texts = drawn_texts(figure, monkeypatch)
    assert len(texts) > 3
    cut = [text for text, box in texts if not all(figure.bbox.contains(*corner) for corner in box.vertices)]
    return cut + [(a, b) for (a, one), (b, other) in combinations(texts, 2) if one.intersects_path(other)]


def test_every_plot_is_listed():
    assert {name for name, *_ in CALLS} == set(dk.pl.__all__) - {"report"}


def test_a_collision_and_a_cut_are_seen(monkeypatch):
    figure = Figure((3, 3))
    figure.subplots()
    for x, text in ((0.4, "one"), (0.42, "other"), (0.97, "beyond")):
        figure.text(x, 0.5, text)
    assert faults(figure, monkeypatch) == ["beyond", ("one", "other")]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(("name", "source", "arguments", "options"), CALLS, ids=[call[0] for call in CALLS])
def test_text_is_whole_and_apart(made, monkeypatch, name, source, arguments, options, size):
    width, height = SIZES[size]
    figure = Figure((width, height * TALLER.get(name, 1)), layout="constrained")
    getattr(dk.pl, name)(made[source], *arguments, **options, ax=figure.subplots())
    assert faults(figure, monkeypatch) == []
    # No panel has been squeezed away to make room.
    assert max(ax.get_position().width for ax in figure.axes) > 0.2


def test_labels_keep_clear_of_the_points(made):
    figure = Figure((9, 3.5), layout="constrained")
    ax = dk.pl.manhattan(made["study"], "ewas", ax=figure.subplots())
    FigureCanvasAgg(figure).draw()
    points = ax.transData.transform(np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == "o"]))
    boxes = [Text.get_window_extent(text) for text in ax.texts if text.get_visible()]
    assert len(boxes) == 5
    assert not any(box.count_contains(points) for box in boxes)
