"""Count how many small changes to the statistical code the tests catch.

    uv run --with cosmic-ray benchmarks/mutations.py FOLDER [--draws 60] [--seed 0] [--files _inference tl/_scan.py]

The mutations are those of cosmic-ray's operators, and each is as likely to be drawn as any other. FOLDER gets a copy of
the repository, on which the tests run once to show which lines each of them reaches. Each mutant then meets only the
tests that reach it, until one fails. The same command resumes a run that was stopped. Changed code needs a new FOLDER.
"""

import argparse
import ast
import difflib
import faulthandler
import inspect
import json
import multiprocessing
import os
import py_compile
import random
import shutil
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib.util import cache_from_source
from pathlib import Path
from sys import monitoring
from typing import NamedTuple

import pytest
from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from numba.core import event

REPOSITORY = Path(__file__).parents[1]
PACKAGE = Path("src/dmrkit")
STATISTICS = ["_inference", "_kernels", "_tuning", "_analysis", "_regions", "tl", "pp/_confounders"]
# Every run of the tests is forked from a process that has imported these, but not dmrkit.
PRELOADED = ["__main__", "anndata", "dask.array", "formulaic", "hypothesis", "matplotlib.pyplot", "mudata"]
PRELOADED += ["numba.cpython.unicode", "numba.np.arraymath", "scanpy", "statsmodels.formula.api", "statsmodels.api"]
# A test hangs if it takes this many seconds more than usual. That leaves time to compile.
PATIENCE = 120


class Mutation(NamedTuple):
    """One change of one file, in cosmic-ray's terms."""

    file: str
    line: int
    operator: str
    occurrence: int

    def apply(self, package):
        """Return the file's changed source."""
        return mutate_code((package / self.file).read_text(), plugins.get_operator(self.operator)(), self.occurrence)


def spared(tree):
    """Yield the nodes that compute no result: annotations, errors and log messages."""
    for node in ast.walk(tree):
        is_logged = isinstance(node, ast.Call) and ast.unparse(node.func).startswith("logger.")
        if is_logged or isinstance(node, ast.Raise | ast.TypeAlias):
            yield node
        for field in ("annotation", "returns", "bound"):
            if annotation := getattr(node, field, None):
                yield annotation


def mutations_of(package, file):
    source = (package / file).read_text()
    spans = [((one.lineno, one.col_offset), (one.end_lineno, one.end_col_offset)) for one in spared(ast.parse(source))]
    nodes = list(ast_nodes(get_ast(source)))
    for name in sorted(plugins.operator_names()):
        operator = plugins.get_operator(name)
        if operator.arguments():
            continue
        find = operator().mutation_positions
        for occurrence, start in enumerate(start for node in nodes for start, _ in find(node)):
            if not any(first <= start < last for first, last in spans):
                yield Mutation(file, start[0], name, occurrence)


def draw(package, names, n_draws, seed):
    """Return mutations of these files and folders. Those that are not valid Python would be caught by any test."""
    paths = {
        path for name in names for pattern in (name, f"{name}.py", f"{name}/**/*") for path in package.glob(pattern)
    }
    files = sorted(str(path.relative_to(package)) for path in paths if path.suffix == ".py" and path.name != "jit.py")
    every = [mutation for file in files for mutation in mutations_of(package, file)]
    print(f"{len(files)} files have {len(every):,} mutations.", flush=True)
    random.Random(seed).shuffle(every)
    drawn = []
    while every and len(drawn) < n_draws:
        mutation = every.pop()
        try:
            ast.parse(mutation.apply(package))
        except SyntaxError:
            continue
        drawn.append(mutation)
    return drawn


class Definition:
    """A statement at the top of a module: the names that it defines, and the lines on which it uses others."""

    def __init__(self, file, node, imported):
        self.file = file
        self.imported = imported
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        self.lines = range(first, node.end_lineno + 1)
        self.names, self.mentions = set(), defaultdict(list)
        for part in ast.walk(node):
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store):
                self.names.add(part.id)
            elif isinstance(part, ast.Name | ast.Attribute):
                self.mentions[part.id if isinstance(part, ast.Name) else part.attr].append(part.lineno)
            elif isinstance(part, ast.alias) and part.asname:
                self.names.add(part.asname)
                self.mentions[part.name].append(part.lineno)
        has_body = isinstance(node, ast.FunctionDef | ast.ClassDef)
        if has_body:
            self.names = {node.name}
        # No test can be seen to run a constant, which is computed on import, or a kernel, which is compiled.
        self.is_traced = has_body and not file.startswith("_kernels")

    def uses(self, other):
        """Return the lines on which this uses what the other defines."""
        sees_module = other.file == self.file or self.imported & set(Path(other.file).with_suffix("").parts)
        names = other.names if sees_module else other.names & self.imported
        return [line for name in names for line in self.mentions.get(name, [])]


@cache
def definitions(package):
    found = []
    for path in sorted(package.rglob("*.py")):
        tree = ast.parse(path.read_text())
        imported = {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
        found += [Definition(str(path.relative_to(package)), node, imported) for node in tree.body]
    return found


def reach(package, mutation, coverage):
    """Return the tests that reach a mutation, and all constants and kernels that it may change."""
    tests = coverage.get(f"{mutation.file}:{mutation.line}")
    if tests and not mutation.file.startswith("_kernels"):
        return set(tests), []
    changed = [one for one in definitions(package) if one.file == mutation.file and mutation.line in one.lines]
    places = [f"{one.file}:{line}" for one in changed for line in one.lines]
    for used in changed:
        places += used.names
        for user in definitions(package):
            lines = user.uses(used)
            places += [f"{user.file}:{line}" for line in lines]
            if lines and not user.is_traced and user not in changed:
                changed.append(user)
    return {test for place in places for test in coverage.get(place, [])}, changed


class Survey:
    """A plugin for pytest, which records how long each test takes and which of the package's lines it runs."""

    def __init__(self, package):
        self.prefix = f"{package}{os.sep}"
        self.found = {"seconds": {}, "coverage": defaultdict(list), "exact": [], "failed": []}
        self.reached = set()

    def on_start(self, code, _):
        """Trace the package's functions. Of the tests' own, note the names that they use: some are kernels."""
        if code.co_filename.startswith(self.prefix) and code.co_flags & inspect.CO_OPTIMIZED:
            monitoring.set_local_events(monitoring.COVERAGE_ID, code, monitoring.events.LINE)
        elif Path(code.co_filename).name.startswith("test_"):
            self.reached.update(code.co_names)
        return monitoring.DISABLE

    def on_line(self, code, line):
        """Note a line once in each test."""
        self.reached.add(f"{code.co_filename.removeprefix(self.prefix)}:{line}")
        return monitoring.DISABLE

    def pytest_collection_finish(self):
        """Start to trace once the tests are imported."""
        monitoring.use_tool_id(monitoring.COVERAGE_ID, "mutations")
        monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.PY_START, self.on_start)
        monitoring.register_callback(monitoring.COVERAGE_ID, monitoring.events.LINE, self.on_line)
        monitoring.set_events(monitoring.COVERAGE_ID, monitoring.events.PY_START)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        """Trace one test with its fixtures, and time it apart from any compiling."""
        self.reached = set()
        monitoring.restart_events()
        started, compiling = time.perf_counter(), []
        with event.install_timer("numba:compiler_lock", compiling.append):
            result = yield
        self.found["seconds"][item.nodeid] = max(time.perf_counter() - started - sum(compiling), 0)
        if self.reached & {"assert_allclose", "approx"}:
            self.found["exact"].append(item.nodeid)
        for place in self.reached.copy():
            self.found["coverage"][place].append(item.nodeid)
        return result

    def pytest_runtest_logreport(self, report):
        """Note the tests that fail without a mutation, and so can catch none."""
        if report.failed:
            self.found["failed"].append(report.nodeid)

    pytest_collectreport = pytest_runtest_logreport


class Trial:
    """A plugin for pytest, which runs the given tests in their order until one fails or the time is up."""

    def __init__(self, seconds, limit):
        self.seconds = seconds
        self.limit = limit
        self.found = {"caught": None, "by": None, "tests_passed": 0, "tests_reaching": len(seconds)}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """Keep the given tests."""
        by_name = {item.nodeid: item for item in items}
        items[:] = [by_name[name] for name in self.seconds]

    def pytest_runtest_setup(self, item):
        """End the process if this test hangs, even in compiled code."""
        if time.process_time() > self.limit:
            pytest.exit("The time is up.")
        faulthandler.dump_traceback_later(self.seconds[item.nodeid] + PATIENCE, exit=True, file=sys.__stderr__)

    def pytest_runtest_logreport(self, report):
        """Count the tests that pass."""
        self.found["tests_passed"] += report.when == "call" and report.passed

    def pytest_exception_interact(self, node, call):
        """Note the first failure, which may be that of an import."""
        if not self.found["caught"]:
            self.found |= {"caught": call.excinfo.typename, "by": node.nodeid}


def run_pytest(folder, package, plugin, arguments, out):
    """Run the default selection of the tests in this process, and write what the plugin found."""
    os.chdir(folder)
    # The survey leaves bytecode, which saves every trial a second or two.
    sys.dont_write_bytecode = False
    sys.path.insert(0, str(package.parent))
    os.environ["PYTHONPATH"] = str(package.parent)
    with out.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    pytest.main(["-n0", "-q", "--tb=line", "-p", "no:cacheprovider", "-p", "no:faulthandler", *arguments], [plugin])
    faulthandler.cancel_dump_traceback_later()
    out.write_text(json.dumps(plugin.found))


def in_new_process(folder, package, plugin, arguments, out):
    """Return what the plugin found, or None if the process died."""
    process = multiprocessing.get_context("forkserver").Process(
        target=run_pytest, args=(folder, package, plugin, arguments, out)
    )
    out.unlink(missing_ok=True)
    process.start()
    process.join()
    return json.loads(out.read_text()) if out.exists() else None


def survey(folder, tests, pool):
    """Run each file of tests once, which also fills numba's cache."""

    def of_file(path):
        out = folder / "survey" / f"{path.stem}.json"
        if out.exists():
            return json.loads(out.read_text())
        return in_new_process(folder, folder / PACKAGE, Survey(folder / PACKAGE), [str(path)], out)

    (folder / "survey").mkdir(exist_ok=True)
    whole = {"seconds": {}, "coverage": defaultdict(list), "exact": set(), "failed": set()}
    for part in pool.map(of_file, sorted(path for pattern in tests for path in folder.glob(pattern))):
        whole["seconds"] |= part["seconds"]
        whole["exact"].update(part["exact"])
        whole["failed"].update(part["failed"])
        for place, names in part["coverage"].items():
            whole["coverage"][place] += names
    for name in sorted(whole["failed"]):
        print(f"Left out, since it fails without a mutation: {name}")
    return whole


def likeliest_first(tests, known):
    """Order tests by their cost over a guess at their chance to fail.

    Comparisons of numbers catch most, above all those with plain numpy. A further case of a test seldom catches what
    the earlier ones did not.
    """
    n_cases, cost = Counter(), {}
    for name in sorted(tests - known["failed"], key=known["seconds"].get):
        function = name.partition("[")[0]
        n_cases[function] += 1
        chance = 0.1 if name in known["exact"] else 0.01
        if Path(function).name.startswith("test_exact_"):
            chance = 1
        cost[name] = (known["seconds"][name] + 0.05) * n_cases[function] / chance
    return sorted(cost, key=cost.get)


def try_mutant(folder, mutation, known, limit):
    """Return what became of one mutation."""
    original = folder / PACKAGE
    tests, changed = reach(original, mutation, known["coverage"])
    seconds = {name: known["seconds"][name] for name in likeliest_first(tests, known)}
    trial, started = Trial(seconds, limit), time.monotonic()
    found = trial.found
    if seconds:
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            package = shutil.copytree(original, Path(scratch, "dmrkit"))
            # Only the bytecode is replaced. The source is as it was, so cached kernels stay valid, except these.
            for pattern in (f"{Path(one.file).stem}.{name}[-.]*nbi" for one in changed for name in one.names):
                for index in package.rglob(pattern):
                    index.unlink()
            source, mutant = package / mutation.file, Path(scratch, "mutant.py")
            mutant.write_text(mutation.apply(original))
            unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
            py_compile.compile(mutant, cache_from_source(source), str(source), True, invalidation_mode=unchecked)
            files = sorted({name.partition("::")[0] for name in seconds})
            found = in_new_process(folder, package, trial, ["-x", *files], Path(scratch, "trial.json"))
    if found is None:
        found = trial.found | {"caught": "a crash or a hang"}
    return found | {"seconds": round(time.monotonic() - started)}


def describe(package, mutation, found):
    """Return one line on a mutant that was caught, and the change itself for one that survived."""
    place = f"{mutation.file}:{mutation.line} {mutation.operator.removeprefix('core/')}, {found['seconds']} s"
    if found["caught"]:
        return f"caught    {place}: {found['caught']} in {found['by']}"
    before, after = (package / mutation.file).read_text(), mutation.apply(package)
    diff = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0, lineterm=""))[3:]
    return "\n".join([f"SURVIVED  {place}: {found['tests_passed']} of {found['tests_reaching']} tests ran", *diff])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=lambda text: Path(text).resolve())
    parser.add_argument("--draws", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--files", nargs="+", default=STATISTICS, help="files and folders within src/dmrkit")
    parser.add_argument("--tests", nargs="+", default=["tests/**/test_*.py"], help="patterns of files")
    parser.add_argument(
        "--limit", type=float, default=180, help="CPU seconds after which a mutant counts as a survivor"
    )
    options = parser.parse_args()

    folder, package = options.folder, options.folder / PACKAGE
    if not folder.exists():
        shutil.copytree(REPOSITORY, folder, ignore=shutil.ignore_patterns(".git", ".venv", "_build", ".*_cache"))
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    # Each copy of the package needs a cache of its own.
    os.environ.pop("NUMBA_CACHE_DIR", None)
    multiprocessing.set_forkserver_preload(PRELOADED)
    drawn = draw(package, options.files, options.draws, options.seed)
    (folder / "mutants").mkdir(exist_ok=True)

    def judge(mutation):
        out = folder / "mutants" / ("-".join(map(str, mutation)).replace("/", ".") + ".json")
        if not out.exists():
            out.write_text(json.dumps(try_mutant(folder, mutation, known, options.limit)))
        found = json.loads(out.read_text())
        print(describe(package, mutation, found), flush=True)
        return found["caught"]

    with ThreadPoolExecutor(options.jobs) as pool:
        known = survey(folder, options.tests, pool)
        causes = Counter(cause for cause in pool.map(judge, drawn) if cause)
    print(f"Caught {causes.total()} of {len(drawn)}: " + ", ".join(f"{n} by {why}" for why, n in causes.most_common()))


if __name__ == "__main__":
    main()
