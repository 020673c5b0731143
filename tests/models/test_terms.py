import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import boxdiag as bd
from boxdiag.models.reading.adapter import read_fit

rng = np.random.default_rng(0)
DATA = pd.DataFrame(rng.normal(size=(30, 2)), columns=["y", "x"]).assign(
    g=list("abc") * 10, h=[1, 2] * 15, one="only"
)


def terms_of(fit):
    return {term.name: term for term in read_fit(fit).regression.terms}


@pytest.mark.usefixtures("engine")
def test_terms_share_out_the_columns():
    fit = smf.ols("y ~ g * x + I(x**2):C(h) + one", DATA).fit()
    terms = pickle.loads(pickle.dumps(terms_of(fit)))
    factors = {name: term.is_factor for name, term in terms.items()}
    assert factors == {
        "Intercept": False,
        "x": False,
        **dict.fromkeys(["g", "g:x", "I(x ** 2):C(h)"], True),
    }
    assert list(fit.params.index[terms["g:x"].columns]) == ["g[T.b]:x", "g[T.c]:x"]
    columns = np.concatenate([term.columns for term in terms.values()])
    assert list(columns) == list(range(len(fit.params)))
    assert [name for name, term in terms.items() if term.levels] == ["g"]


@pytest.mark.usefixtures("engine")
@pytest.mark.parametrize(
    "written", ["g", "0 + g", "C(g, Sum)", "C(g, Poly)", "C(g, Treatment('b'))"]
)
def test_a_factors_coding_gives_its_columns(written):
    fit = bd.ols(f"y ~ {written} + x", DATA).fit()
    term = terms_of(fit)[written.removeprefix("0 + ")]
    assert term.levels == ("a", "b", "c")
    np.testing.assert_allclose(term.coding, fit.model.exog[:3, term.columns])


def test_without_a_formula_each_column_is_a_term():
    terms = terms_of(sm.OLS(DATA.y, DATA[["x", "h"]].set_axis(["x", 7], axis=1)).fit())
    assert {k: list(term.columns) for k, term in terms.items()} == {"x": [0], "7": [1]}
