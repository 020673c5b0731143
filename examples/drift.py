"""Does an earlier period's fit still hold? Make it the later period's prior.

The data are statsmodels' quarterly US series for 1959 to 2009, from the Federal
Reserve Bank of St. Louis. They are in the public domain.
"""

import numpy as np
from statsmodels.datasets import macrodata

import boxdiag as bd

data = macrodata.load_pandas().data
data["spending"] = 100 * np.log(data["realcons"]).diff()  # growth, in per cent
data["income"] = 100 * np.log(data["realdpi"]).diff()
formula = "spending ~ income"
earlier, later = data[data["year"] < 1984], data[data["year"] >= 1984]

prior = bd.Prior.from_results(bd.ols(formula, earlier).fit())
res = bd.bayes_lm(formula, later, prior=prior).fit()

# The posterior looks fine, as it always does...
print(res, end="\n\n")
# ...but the check finds that spending now follows income far less closely.
print(res.predictive_check(), end="\n\n")
# How much weaker would the earlier evidence have to be, to agree with the later?
print(res.sensitivity())
