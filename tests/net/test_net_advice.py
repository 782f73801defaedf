"""Where a message advises a step, that step exists, and taking it works."""

import ast
import inspect
import re
from pathlib import Path

import numpy
import pandas
import pytest
from net import studies
from scipy import sparse

import dmrkit as dk
from dmrkit._cli.options import make_parser

MODULES = {name: getattr(dk, name) for name in ("tl", "pp", "pl", "get", "io", "datasets")}
# Other libraries' arguments that messages spell out.
FOREIGN = {"join", "merge", "uns_merge", "axis", "df", "ordered", "drop", "compress", "keys", "index_unique", "ascii"}


def messages():
    """Yield the fixed text of every error and log line, with where it is."""
    for path in Path(dk.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            logs = isinstance(node, ast.Call) and ast.unparse(node.func).startswith("logger.")
            if logs or isinstance(node, ast.Raise):
                texts = [part.value for part in ast.walk(node) if isinstance(part, ast.Constant)]
                yield f"{path.name}:{node.lineno}", " ".join(text for text in texts if isinstance(text, str))


def command_options():
    commands = next(action for action in make_parser()._actions if isinstance(action.choices, dict)).choices
    return {option for command in commands.values() for action in command._actions for option in action.option_strings}


def test_messages_name_only_functions_arguments_and_options_that_exist():
    functions = {f"{prefix}.{name}": getattr(own, name) for prefix, own in MODULES.items() for name in own.__all__}
    arguments = FOREIGN.union(*(inspect.signature(each).parameters for each in functions.values()))
    patterns = {
        rf"(?<![\w.])(?:dmrkit\.|dk\.)?((?:{'|'.join(MODULES)})\.[a-z_]+)": functions,
        r"(?<![\w-])(--[a-z][a-z-]+)(?![\w-])": command_options(),
        r"(?<![\w.'-])([a-z_]{2,})=(?!=)": arguments,
    }
    unknown = [
        (place, word)
        for place, text in messages()
        for pattern, known in patterns.items()
        for word in re.findall(pattern, text)
        if word not in known
    ]
    assert not unknown


def set_column(name, values):
    def change(adata):
        adata.obs[name] = numpy.resize(numpy.array(values, object), adata.n_obs)
        adata.obs = adata.obs.infer_objects()

    return change


def _with_code(adata):
    adata.obs.loc["s03", "age"] = -9


def _with_code_in_values(adata):
    adata.X = numpy.log2(adata.X.clip(0.01, 0.99) / (1 - adata.X.clip(0.01, 0.99)))
    adata.X[::3, 7] = -999
    adata.uns["dmrkit"]["scale"] = "m"


def _as_sparse(adata):
    adata.X = sparse.csr_matrix(adata.X)


def _transformed(adata):
    adata.X = numpy.log1p(adata.X)


def refusal(adata, tool="ewas", **options):
    with pytest.raises((ValueError, KeyError)) as raised:
        getattr(dk.tl, tool)(adata, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    ("kind", "spoil", "n_statements"),
    [
        ("arrays", _with_code, 2),
        ("arrays", _with_code_in_values, 2),
        ("arrays", _as_sparse, 1),
        ("counts", _transformed, 1),
    ],
)
def test_each_statement_that_a_message_spells_out_mends_the_study(kind, spoil, n_statements):
    design = {"variable": "group", "covariates": "age", "inference": "published"}
    spoil(spoilt := studies.make(kind))
    statements = re.findall(r"adata\.\S.*?= .*?(?=[.;](?: |$))", refusal(spoilt, **design))
    assert len(statements) == n_statements
    for statement in statements:
        adata = spoilt.copy()
        with numpy.errstate(invalid="ignore"):
            exec(statement, {"adata": adata, "numpy": numpy})
        dk.tl.ewas(adata, **design)
        assert (adata.varm["ewas"]["padj"].iloc[studies.CHANGED] < 0.05).sum() > 20


def _ordered(name):
    return lambda adata: adata.obs.__setitem__(name, pandas.Categorical(adata.obs[name], ordered=True))


def _numeric(name):
    return lambda adata: adata.obs.__setitem__(name, pandas.to_numeric(adata.obs[name], errors="coerce"))


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize(
    ("values", "advice", "step"),
    [
        (["41", "52", "67", "70", "38"], "pandas.to_numeric", _numeric),
        (["41", "52", "67", "70", "38"], "ordered Categorical", _ordered),
        (["41", "52", "67", "70", "old"], "Set that to NaN", _numeric),
        (["Low", "low", "high"], "ordered Categorical", _ordered),
        ([f"{dose} mg" for dose in range(13)], "ordered Categorical", _ordered),
    ],
)
def test_advice_on_a_column(values, advice, step, saved):
    set_column("other", values)(adata := studies.make("arrays"))
    if saved:
        adata.strings_to_categoricals()
    design = {"variable": "group", "covariates": "other", "inference": "published"}
    assert advice in refusal(adata, **design)
    step("other")(adata)
    dk.tl.ewas(adata, **design)
    assert (adata.varm["ewas"]["padj"].iloc[studies.CHANGED] < 0.05).sum() > 20


@pytest.mark.parametrize(
    ("kind", "tool", "given", "advised"),
    [
        ("arrays", "dmrff", {"variable": "site"}, {"group": "b", "reference": "a"}),
        ("arrays", "ewas", {"variable": "rare"}, {"group": "b", "reference": "a"}),
        ("arrays", "gbdmr", {"subject": "pair", "inference": "published"}, {"inference": "calibrated"}),
        ("arrays", "dmrff", {"n_perms": 19, "inference": "published"}, {"inference": "calibrated"}),
        ("arrays", "bumphunter", {"resampling": "bootstrap", "n_perms": 19}, {"inference": "published"}),
        ("arrays", "blockfinder", {"n_perms": 19}, {"open_sea": "sea"}),
        ("arrays", "logistic", {}, {"group": "day10"}),
        ("counts", "region_mean", {"region": "stretch", "summary": "median"}, {"summary": "mean"}),
    ],
)
def test_advice_on_an_argument(kind, tool, given, advised):
    adata = studies.make(kind)
    adata.obs["pair"] = [f"p{i // 2}" for i in range(adata.n_obs)]
    set_column("site", ["a", "b", "c"])(adata)
    set_column("rare", ["c", *["a", "b"] * adata.n_obs])(adata)
    given = {"variable": "group"} | given
    message = refusal(adata, tool, **given)
    assert all(f"{name}=" in message for name in advised)
    getattr(dk.tl, tool)(adata, **given | advised)
    assert adata.varm[tool]["status"].isin(["ok", "outside regions"]).any()
