import ast

import pytest
from problems import ROOT

# What each layer may not import. Tables know no statistics, and only models and
# tables know statsmodels.
ABOVE = {
    "plots": ["core", "criticism", "estimation", "evidence", "models", "statsmodels"],
    "tables": ["core", "criticism", "estimation", "evidence", "models"],
    "core": ["criticism", "estimation", "evidence", "models", "statsmodels"],
    "criticism": ["estimation", "evidence", "models", "statsmodels"],
    "estimation": ["criticism", "evidence", "models", "statsmodels"],
    "evidence": ["criticism", "estimation", "models", "statsmodels"],
}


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
