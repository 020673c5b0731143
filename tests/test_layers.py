import ast

import pytest
from problems import ROOT

# What each layer may not import. Tables know no statistics, and only models, tables
# and hypotheses know statsmodels.
METHODS = {"counts", "criticism", "estimation", "evidence"}
ABOVE = {
    "plots": {"core", "hypotheses", *METHODS, "models", "statsmodels"},
    "tables": {"core", "hypotheses", *METHODS, "models"},
    "core": {"hypotheses", *METHODS, "models", "statsmodels", "tables", "plots"},
    "hypotheses": {*METHODS, "models"},
} | {layer: METHODS - {layer} | {"models", "statsmodels"} for layer in sorted(METHODS)}


@pytest.mark.parametrize("layer", ABOVE)
def test_imports_run_downwards(layer):
    imported = set()
    for path in (ROOT / "boxdiag" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", ""), *(a.name for a in node.names)]
                imported.update(".".join(names).split("."))
    assert "boxdiag" in imported
    assert not imported & {*ABOVE[layer], "matplotlib"}
