"""The weight of evidence between fits."""

from collections.abc import Mapping
from typing import Any

from boxdiag.evidence.ranking import Ranking, rank
from boxdiag.evidence.weight import WeightOfEvidence, compare_pair
from boxdiag.models.reading.adapter import read_fit


def weight_of_evidence(
    a: Any, b: Any = None, *others: Any
) -> WeightOfEvidence | Ranking:
    """Weigh the evidence for model `a` against model `b`, or among several models.

    Parameters
    ----------
    a, b, *others : results of bayes_lm, OLS or WLS
        Fits to the same rows; or one dict of them, by name. Least squares has a flat
        prior. A response may be a power, the logarithm or the logit of the first one.

    Returns
    -------
    WeightOfEvidence
        For two fits, with `log_bayes_factor`, `decibans` and `log_loo_ratio`. The first
        two are NaN, and the table says why, unless each flat prior is on something that
        the two models share.
    Ranking
        For a dict or more than two, with the same for each model against the best.

    Raises
    ------
    ValueError
        If the rows differ, or the responses are not transformations of one variable.

    Notes
    -----
    Good's weight of evidence, and Geisser and Eddy's leave-one-out ratio, are::

        log p(y | a) - log p(y | b)
        sum(log p(y[i] | other rows, a) - log p(y[i] | other rows, b))

    A model of z = f(y) gives y the density ``p(z) |f'(y)|``.

    Examples
    --------
    >>> import boxdiag as bd
    >>> cement, prior = bd.datasets.load("hald_cement"), bd.Prior.g(13)
    >>> two = bd.bayes_lm("y ~ x1 + x2", cement, prior).fit()
    >>> four = bd.bayes_lm("y ~ x1 + x2 + x3 + x4", cement, prior).fit()
    >>> round(bd.weight_of_evidence(two, four).decibans, 1)
    10.5
    """
    if isinstance(a, Mapping) and b is None and not others:
        fits = {str(name): fit for name, fit in a.items()}
    else:
        given = [a] if b is None else [a, b, *others]
        fits = {f"model {i}": fit for i, fit in enumerate(given, 1)}
    if len(fits) < 2:
        raise ValueError("Give two or more fits, or a dict of them by name.")
    posteriors = {name: read_fit(fit).posterior for name, fit in fits.items()}
    if b is not None and not others:
        return compare_pair(*posteriors.values())
    return rank(posteriors)
