"""Functions of more than one fit."""

from typing import Any

from boxdiag.evidence.weight import WeightOfEvidence, weigh
from boxdiag.models.adapter import source_of


def weight_of_evidence(a: Any, b: Any) -> WeightOfEvidence:
    """Weigh the evidence for model `a` against model `b`.

    Parameters
    ----------
    a, b : results of bayes_lm, OLS or WLS
        Fits to the same responses in the same rows. Least squares has a flat prior.

    Returns
    -------
    WeightOfEvidence
        With `log_bayes_factor`, `decibans` and `log_loo_ratio`. The first two are NaN,
        and the table says why, unless each flat prior is on something that the two
        models share.

    Raises
    ------
    ValueError
        If the rows or the responses differ.

    Notes
    -----
    Good's weight of evidence, and Geisser and Eddy's leave-one-out ratio, are::

        log p(y | a) - log p(y | b)
        sum(log p(y[i] | other rows, a) - log p(y[i] | other rows, b))

    Examples
    --------
    >>> import boxdiag as bd
    >>> cement, prior = bd.datasets.load("hald_cement"), bd.Prior.g(13)
    >>> two = bd.bayes_lm("y ~ x1 + x2", cement, prior).fit()
    >>> four = bd.bayes_lm("y ~ x1 + x2 + x3 + x4", cement, prior).fit()
    >>> round(bd.weight_of_evidence(two, four).decibans, 1)
    10.5
    """
    return weigh(source_of(a).posterior, source_of(b).posterior)
