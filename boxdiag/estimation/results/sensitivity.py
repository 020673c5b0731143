"""How the estimates depend on eps, and what the data say of it (Box's Table 1)."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from boxdiag.core.conjugate.normal import Conjugate
from boxdiag.core.validation import grid_of, valid_kappa
from boxdiag.estimation.choose import box_posterior, outliers_alone
from boxdiag.estimation.exact.matching import with_matched_prior
from boxdiag.estimation.model.contaminated import Contamination, chance_bad, valid_eps
from boxdiag.estimation.profile import Column, profile
from boxdiag.tables.cells import chance, figure
from boxdiag.tables.summary import Summary
from boxdiag.tables.sweep import Sweep
from boxdiag.wording import Note

_TABLE_1_ODDS = (0, 0.005, 0.025, 0.05, 0.075, 0.1)  # eps times kappa
_LARGER_ODDS = (0, 0.25, 0.5, 0.99)  # the last is within the limit, even when rounded
_NEARLY_HALF = 0.495


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Sweep):
    """The result of ``robust_posterior(...).sensitivity()``.

    Attributes
    ----------
    params, bse, mcse : pandas.DataFrame
        Posterior means, SDs and the means' Monte Carlo errors; a column for each eps.
    log_bayes_factor : pandas.Series
        The log likelihood of each eps, against eps = 0.
    likelihood : pandas.Series
        The likelihood of each eps, over the largest of them.
    eps_mode : float
        Where the likelihood is largest, between the least and the greatest eps. If
        kappa is learnt, it is the likeliest of the columns.
    kappa : float
        If it is learnt, its posterior median, which serves only to turn each share of
        bad rows into an eps.
    """

    mcse: pd.DataFrame
    log_bayes_factor: pd.Series
    likelihood: pd.Series
    eps_mode: float
    kappa: float
    _is_learnt: bool

    @classmethod
    def of(cls, base: Conjugate, columns: dict[float, Column], **own: Any) -> Self:
        index = pd.Index(columns, name="eps")
        *moments, logs, methods = zip(*columns.values(), strict=True)
        params, bse, mcse = (pd.concat(x, axis=1, keys=index) for x in moments)
        log_bayes_factor = pd.Series(logs, index)
        return cls(
            _about=base.about,
            method=methods[-1],
            params=params,
            bse=bse,
            mcse=mcse,
            log_bayes_factor=log_bayes_factor,
            likelihood=np.exp(log_bayes_factor - log_bayes_factor.max()),
            **own,
        )

    def summary(self) -> Summary:
        grid = self.params.columns
        kappa = "learnt" if self._is_learnt else f"{self.kappa:g}"
        headline = {"Kappa": kappa, "Mode of eps": f"{self.eps_mode:.3g}"}
        above = {"prior P(bad)": [f"{chance_bad(x, self.kappa):.3g}" for x in grid]}
        below = {
            "likelihood": [chance(x) for x in self.likelihood],
            "log Bayes factor": [figure(x, 0.1, 3) for x in self.log_bayes_factor],
        }
        notes: list[Note | str] = [
            self._advice().after(self._largest_move("these values of eps")),
            "Posterior means, with SDs beneath. The likelihood is over its largest "
            "value here; the Bayes factor is against eps = 0.",
        ]
        if error := np.nanmax(self.mcse / self.bse):
            notes.append(
                f"Monte Carlo error: {100 * error:.2g}% of an SD at most in any mean."
            )
        title = "Sensitivity to Bad Values"
        return self._summary(title, headline, self._blocks(above, below), notes)

    def _advice(self) -> Note:
        if self._is_learnt:
            return Note(
                "Each column holds the share of bad rows, and learns their size and "
                f"kind. Its eps is the odds of a bad row over {self.kappa:g}, the "
                "median kappa."
            )
        grid = self.params.columns
        if len(grid) == 1 or self.eps_mode < grid[-1]:
            return Note("", "plot() shows the moves.")
        if chance_bad(grid[-1], self.kappa) > _NEARLY_HALF:
            return Note(
                "At the likeliest, about half the rows are bad, the most allowed."
            )
        larger = ", ".join(f"{odds / self.kappa:.3g}" for odds in _LARGER_ODDS)
        return Note("The likelihood is still rising.", f"Try sensitivity([{larger}]).")


def sensitivity(
    base: Conjugate,
    values: Iterable[float] | None,
    kappa: float | None,
    max_bad: int | None,
    seed: int,
) -> Sensitivity:
    """Find the posterior at each of these values of eps."""
    kappa = valid_kappa(kappa)
    if values is None:
        values = [odds / kappa for odds in _TABLE_1_ODDS]
    grid = grid_of("eps", values, partial(valid_eps, kappa=kappa))
    columns, mode = profile(base, grid, kappa, max_bad, seed)
    return Sensitivity.of(base, columns, eps_mode=mode, kappa=kappa, _is_learnt=False)


def learnt_sensitivity(
    base: Conjugate, shares: Iterable[float], kappa: float, seed: int
) -> Sensitivity:
    """Learn the size and kind at Table 1's shares of bad rows, and at these."""
    plain = with_matched_prior(
        base, lambda fit: box_posterior(Contamination(fit, 0, kappa))
    )
    kappa = float(f"{kappa:.2g}")
    own = (float(f"{share / (1 - share):.2g}") for share in shares)
    columns = {0.0: Column.of(plain)}
    for odds in sorted({*_TABLE_1_ODDS, *own} - {0}):
        posterior = outliers_alone(base, None, odds / (1 + odds), seed)
        columns[odds / kappa] = Column.of(posterior)
    logs = pd.Series({eps: x.log_bayes_factor for eps, x in columns.items()})
    return Sensitivity.of(
        base, columns, eps_mode=float(logs.idxmax()), kappa=kappa, _is_learnt=True
    )
