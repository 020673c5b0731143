"""One fit and one verdict for each group, spread over processes.

Results pickle, so Dask's ``client.map(diagnose, frames)`` works in the same way.
"""

from joblib import Parallel, delayed
from statsmodels.datasets import grunfeld

import boxdiag as bd


def diagnose(frame):
    res = bd.ols("invest ~ value + capital", frame).fit()
    return res.predictive_check(order_by="year")


if __name__ == "__main__":
    firms = dict(list(grunfeld.load_pandas().data.groupby("firm")))
    checks = Parallel(n_jobs=2)(map(delayed(diagnose), firms.values()))
    for firm, check in zip(firms, checks, strict=True):
        print(f"{firm:<18} p = {check.pvalue:.4f}")
    print(bd.harmonic_mean_pvalue([check.pvalue for check in checks]))
