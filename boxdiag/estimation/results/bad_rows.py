"""The result of allowing for bad rows, and its table."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from boxdiag.estimation.results.by_row import Body
from boxdiag.estimation.results.posterior import RobustPosterior
from boxdiag.estimation.results.sensitivity import Sensitivity
from boxdiag.plots.figure import Panel
from boxdiag.tables.cells import figure
from boxdiag.tables.summary import Summary
from boxdiag.wording import Note

Description = tuple[dict[str, str], list[Body], list[Note | str]]


@dataclass(frozen=True, eq=False, repr=False)
class BadRowsPosterior(RobustPosterior):
    """The result of ``robust_posterior`` for bad rows alone; see `RobustPosterior`.

    Attributes
    ----------
    log_bayes_factor, log_bayes_factor_mcse : float
        For this model against one with no bad rows, and its Monte Carlo error.
    contamination, kappa : float
        The chance that a row is bad, and a bad row's size over sigma. For one that was
        learnt, the posterior median.
    """

    contamination: float
    kappa: float
    _most_panels: ClassVar[int] = 2

    @property
    def log_bayes_factor(self) -> float:
        return self._posterior.log_bayes_factor

    @property
    def log_bayes_factor_mcse(self) -> float:
        return self._posterior.error.log_total

    @property
    def eps(self) -> float:
        """Box's eps: the odds that a row is bad, over kappa."""
        return self.contamination / (1 - self.contamination) / self.kappa

    def sensitivity(self, eps: Iterable[float] | None = None) -> Sensitivity:
        """The estimates and the likelihood at each of several eps: Box's Table 1.

        Parameters
        ----------
        eps : iterable of float, optional
            By default six values for which 0 to 9% of rows are bad; at kappa = 5
            they are Box's. `kappa` and `max_bad` stay as they are. If the size and
            kind of the bad rows were learnt, they are learnt again at each value, and
            the share's median and upper limit join the values; but giving `eps` then
            asks for Box's model, with kappa = 5.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("diff ~ 1", bd.datasets.load("darwin")).fit()
        >>> table = res.robust_posterior(0.01).sensitivity(eps=[0, 0.01])
        >>> table.params.loc["Intercept"].round(2).tolist()
        [20.93, 24.67]
        """
        return self._sensitivity(eps)

    def summary(self) -> Summary:
        headline, bodies, notes = self._model()
        headline["Expected No. Bad"] = f"{self.n_bad:.2f}"
        headline["Log Bayes factor"] = figure(self.log_bayes_factor, decimals=3)
        beside, moves = self._beside()
        suspects, finding = self._suspects()
        if self.fits:
            bodies.insert(0, self._both_fits())
        advice = ".get_prediction() and .sensitivity() go further."
        notes[:0] = finding.then(self._misfit), *self._two_fits_notes()
        notes += [*self._pattern_notes(), Note(moves, advice), *self._last_notes()]
        bodies = [beside, *bodies, *suspects]
        return self._summary("Robust Posterior", headline, bodies, notes)

    @property
    def _misfit(self) -> Note:
        """A caution, if the model does not fit."""
        return Note("")

    def _panels(self) -> dict[str, Panel]:
        return {"chances": self._chances, "weights": self._weights} | super()._panels()

    @abstractmethod
    def _sensitivity(self, eps: Iterable[float] | None) -> Sensitivity: ...

    @abstractmethod
    def _model(self) -> Description:
        """What the header, further bodies and the notes say of the bad rows' model."""
