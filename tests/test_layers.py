"""Which modules may import which."""

import ast

import pytest
from problems import ROOT

# What each layer may not import. Tables know no statistics, and only models, tables
# and hypotheses know statsmodels.
METHODS = {"counts", "criticism", "estimation", "evidence"}
ABOVE = {
    "plots": {"core", "hypotheses", "marginal", *METHODS, "models", "statsmodels"},
    "tables": {"core", "hypotheses", "marginal", *METHODS, "models"},
    "core": {
        "hypotheses",
        "marginal",
        *METHODS,
        "models",
        "statsmodels",
        "tables",
        "plots",
    },
    "hypotheses": {*METHODS, "models"},
    "marginal": {"hypotheses", *METHODS, "models"},
} | {layer: METHODS - {layer} | {"models", "statsmodels"} for layer in sorted(METHODS)}
ENGINES = "boxdiag.estimation.fit", "boxdiag.estimation.exact"
RESULTS = "boxdiag.estimation.results"


def imports():
    """Yield each module's name beside the full name of each thing that it imports."""
    for path in sorted((ROOT / "boxdiag").rglob("*.py")):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((module, name.name) for name in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{module} has a relative import"
                yield from ((module, f"{node.module}.{x.name}") for x in node.names)


IMPORTS = list(imports())


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


@pytest.mark.parametrize("layer", ABOVE)
def test_imports_run_downwards(layer):
    names = [name for module, name in IMPORTS if within(module, f"boxdiag.{layer}")]
    imported = set(".".join(names).split("."))
    assert "boxdiag" in imported
    assert not imported & {*ABOVE[layer], "matplotlib"}


def test_the_shared_wording_imports_no_layer():
    names = [name for module, name in IMPORTS if module == "boxdiag.wording"]
    assert names
    assert not [name for name in names if within(name, "boxdiag")]


@pytest.mark.parametrize("package", ["model", "posterior"])
def test_the_model_and_its_posterior_know_no_algorithm(package):
    names = [x for m, x in IMPORTS if within(m, f"boxdiag.estimation.{package}")]
    assert names
    assert not [name for name in names if within(name, *ENGINES)]


def test_only_the_results_of_estimation_import_tables_and_plots():
    assert not [
        (module, name)
        for module, name in IMPORTS
        if within(module, "boxdiag.estimation")
        and not within(module, RESULTS)
        and within(name, "boxdiag.tables", "boxdiag.plots", RESULTS)
    ]
