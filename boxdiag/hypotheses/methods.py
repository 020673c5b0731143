"""statsmodels' tests of coefficients, for any result that has a posterior."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.stats.multitest import multipletests, multitest_alias

from boxdiag.core.conjugate.contrasts import JointTest, LinearPosterior
from boxdiag.core.linalg.regression import Regression
from boxdiag.core.linalg.solve import Coefficients
from boxdiag.core.linalg.terms import Term
from boxdiag.core.validation import number, one_of
from boxdiag.hypotheses import constraints
from boxdiag.hypotheses.constraints import Constraints
from boxdiag.hypotheses.results import FTest, PairwiseTests, TermTests, TTest
from boxdiag.marginal.linear_mean import LinearMean
from boxdiag.marginal.methods import MarginalMethods, Subject
from boxdiag.tables.comparison import POSTERIOR_SDS, Allowances
from boxdiag.tables.paragraph import Paragraph
from boxdiag.tables.result import Result
from boxdiag.wording import About, Note, as_notes, listing

_UNDETERMINED = (
    "Neither the data nor a prior can identify {}, since a column is redundant or a "
    "level was never observed."
)
_NORMALISE = str.maketrans("'", '"', " `")  # of a term, where the two engines differ
# statsmodels' options that a posterior cannot honour, and why.
_FIXED_COVARIANCE = "A posterior has its own covariance"
_FIXED_REFERENCE = "P-values come from the posterior, not from a normal or a chi-square"
_REFUSED = {
    "cov_p": _FIXED_COVARIANCE,
    "invcov": _FIXED_COVARIANCE,
    "scale": _FIXED_COVARIANCE,
    "use_t": _FIXED_REFERENCE,
    "use_f": _FIXED_REFERENCE,
    "df_constraints": "The degrees of freedom are the rank of the constraints",
    "scalar": "A joint statistic is always a float",
}


@dataclass(frozen=True, eq=False)
class TestedPosterior:
    """The posterior and the design information that the tests need from a result.

    Attributes
    ----------
    kind : str
        What the header calls the posterior.
    names : pandas.Index
    terms : tuple of Term
    estimable : Coefficients
        Says which combinations of the coefficients are determined.
    posterior : LinearPosterior
    """

    kind: str
    names: pd.Index
    terms: tuple[Term, ...]
    estimable: Coefficients
    posterior: LinearPosterior

    def read(self, r_matrix: Any) -> Constraints:
        """Read constraints, and refuse any that is not estimable."""
        parsed = constraints.read(r_matrix, self.names)
        if not (is_estimable := self.estimable.is_estimable(parsed.rows)).all():
            raise ValueError(
                _UNDETERMINED.format(listing([*compress(parsed.labels, ~is_estimable)]))
                + " Drop the redundant columns, or give them a prior."
            )
        return parsed

    def term(self, name: str) -> Term:
        """Return the term of this name, ignoring spacing and quoting."""
        for term in self.terms:
            if term.name.translate(_NORMALISE) == str(name).translate(_NORMALISE):
                return term
        listed = listing([repr(term.name) for term in self.terms])
        raise ValueError(f"Unknown term {name!r}. The terms are {listed}.")

    def interactions(self, names: Iterable[str]) -> list[str]:
        """Return a note on any of these terms that also appear in an interaction."""
        parts = [set(term.name.split(":")) for term in self.terms]
        inner = [x for x in names if any(set(x.split(":")) < other for other in parts)]
        if not inner:
            return []
        return [
            f"These terms are also in an interaction: {listing(inner)}. Each is tested "
            "where the variables that it interacts with are zero, so the result "
            "depends on their coding."
        ]


class HypothesisTests(Result, MarginalMethods):
    """statsmodels' tests of coefficients, answered from the posterior."""

    @property
    @abstractmethod
    def _subject(self) -> TestedPosterior: ...

    @property
    @abstractmethod
    def _allowances(self) -> Allowances:
        """What the result allows for, as `compare` shows it."""

    @property
    def _column_allowances(self) -> Allowances:
        return self._allowances._replace(
            effects=self._about.effects, spreads=POSTERIOR_SDS
        )

    @abstractmethod
    def _conf_int(self, alpha: float) -> pd.DataFrame: ...

    @abstractmethod
    def _cov_params(self) -> pd.DataFrame: ...

    @cached_property
    def _cautions(self) -> list[Note]:
        """The table's warnings about reliability, without their advice."""
        notes = as_notes(self._table_notes())
        return [note.without_advice() for note in notes if note.is_caution]

    def _table_notes(self) -> Sequence[Note | str]:
        return self.summary().annotations

    @property
    def _about_with_cautions(self) -> About:
        """The header for a derived table, which carries those warnings."""
        plain = (note for note in as_notes(self._about.notes) if not note.is_caution)
        return replace(self._about, notes=(*self._cautions, *plain))

    def _linear_mean(self, regression: Regression) -> LinearMean:
        subject = self._subject
        posterior = subject.posterior
        fields = subject.estimable, posterior.contrasts, np.ones(regression.nobs)
        return LinearMean(regression, posterior.mean, *fields, posterior.resolution)

    def _marginal_subject(self, regression: Regression) -> Subject:
        linear = self._linear_mean(regression)
        return Subject(
            linear,
            self._about_with_cautions,
            self._column_allowances,
        )

    @abstractmethod
    def _describe(self, text: Paragraph) -> None:
        """Add the sentences of `describe`."""

    def describe(self) -> str:
        """A methods paragraph, to paste into a paper.

        Returns
        -------
        str
            The estimand, the model, what it allowed for, the kind of interval, the
            version of boxdiag, any cautions and the references.

        Examples
        --------
        >>> import boxdiag as bd
        >>> res = bd.ols("calls ~ year", bd.datasets.load("phones")).fit()
        >>> res.robust_posterior().describe()[:53]
        'The estimand is the least-squares regression of calls'
        """
        self._describe(text := Paragraph())
        text.add(*(note.finding for note in self._cautions))
        return str(text)

    @property
    def __maketables_coef_table__(self) -> pd.DataFrame:
        """The coefficients for the maketables package, with `t_test`'s p-values.

        It would take a result that had ``pvalues`` for a statsmodels fit, and not ask.
        """
        subject = self._subject
        rows = np.eye(len(subject.names))
        is_known = subject.estimable.is_estimable(rows)
        test = self.t_test(rows[is_known])
        values = test.effect, test.sd, test.tvalue, test.pvalue, *test.conf_int().T
        columns = ["b", "se", "t", "p", "ci95l", "ci95u"]
        names = pd.Index(map(str, subject.names[is_known]), name="Coefficient")
        # maketables has no note in which to explain an infinite SD.
        frame = pd.DataFrame(np.column_stack(values), names, columns)
        return frame.replace(np.inf, np.nan)

    @property
    def __maketables_depvar__(self) -> str:
        return self._about.subject["Dep. Variable"]

    @property
    def __maketables_var_labels__(self) -> dict[str, str]:
        return dict(self._about.variable_labels)

    @property
    def __maketables_default_stat_keys__(self) -> list[str]:
        return ["N"]

    def __maketables_stat__(self, key: str) -> object:
        nobs = int(self._about.size["No. Observations"])
        return {"N": nobs, "se_type": self._allowances.errors}.get(key)

    def conf_int(self, alpha: float = 0.05, cols: Any = None) -> pd.DataFrame:
        """Equal-tailed 1 - `alpha` intervals, in columns 0 and 1.

        Parameters
        ----------
        alpha : float
        cols : array_like, optional
            The positions of the coefficients that are wanted; by default all.
        """
        ends = self._conf_int(alpha)
        return ends if cols is None else ends.iloc[np.atleast_1d(cols)]

    def cov_params(
        self,
        r_matrix: Any = None,
        column: Any = None,
        scale: None = None,
        cov_p: None = None,
        other: Any = None,
    ) -> Any:
        """The posterior covariance V of the coefficients, or a part of it.

        Parameters
        ----------
        r_matrix, column, other : array_like, optional
            As in statsmodels: for the array ``r_matrix @ V @ other.T``, or for the
            part of V at the positions in `column`. Without them, V is a DataFrame.
        scale, cov_p : None
            Any other value is refused, as in `t_test`.
        """
        _refuse(scale=scale is not None, cov_p=cov_p is not None)
        cov = self._cov_params()
        if r_matrix is None and column is None and other is None:
            return cov
        select = LikelihoodModelResults(None, np.zeros(len(cov))).cov_params
        if r_matrix is None:
            return select(None, column, cov_p=cov.to_numpy(), other=other)
        # A coefficient with no finite variance spoils only the contrasts that use it.
        is_undefined = ~np.isfinite(cov.to_numpy())
        finite = np.where(is_undefined, 0, cov)
        selected = select(r_matrix, column, cov_p=finite, other=other)
        left, right = np.abs(r_matrix), np.abs(r_matrix if other is None else other)
        return np.where(left @ is_undefined @ right.T, np.nan, selected)

    def t_test(
        self, r_matrix: Any, cov_p: None = None, use_t: bool | None = None
    ) -> TTest:
        """The posterior of each of some contrasts, and a test of each.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            Constraints R b = q, as in statsmodels: text such as ``"x1 = x2, x3 = 2"``,
            an array R with a column for each coefficient, or a pair ``(R, q)``. A name
            may be in backticks.
        cov_p, use_t : optional
            For code that was written for a fit. A posterior has its own covariance and
            distribution, so any `cov_p` and ``use_t=False`` are refused.

        Returns
        -------
        TTest
            With `effect`, `sd`, `tvalue`, `pvalue` and `conf_int()`.

        Notes
        -----
        Intervals are equal-tailed, and the p-value of a row r is the smallest alpha
        whose interval leaves out q::

            p = 2 min(P(r'b < q | y), P(r'b > q | y))

        Under a flat prior and normal errors, both are those of least squares.

        Examples
        --------
        >>> import boxdiag as bd
        >>> cement = bd.datasets.load("hald_cement")
        >>> test = bd.bayes_lm("y ~ x1 + x2", cement).fit().t_test("x1 = 2 * x2")
        >>> test.conf_int().round(2).tolist(), round(float(test.pvalue), 3)
        ([[-0.23, 0.52]], 0.412)
        """
        _refuse(cov_p=cov_p is not None, use_t=use_t not in (None, True))
        subject = self._subject
        parsed = subject.read(r_matrix)
        contrasts = subject.posterior.contrasts(parsed.rows, parsed.values)
        return TTest(*self._header(subject), parsed, contrasts)

    def f_test(self, r_matrix: Any, cov_p: None = None, invcov: None = None) -> FTest:
        """Test several constraints at once.

        Parameters
        ----------
        r_matrix : str, array_like or tuple
            As for `t_test`. A constraint that the others imply is not counted.
        cov_p, invcov : None
            Any other value is refused, as in `t_test`.

        Returns
        -------
        FTest
            With `fvalue`, `pvalue`, `df_num` and `df_denom`.

        Notes
        -----
        The p-value is the posterior probability outside the smallest ellipsoid that
        reaches the hypothesis, as in Box and Tiao's *Bayesian Inference in Statistical
        Analysis*. With m and V the posterior mean and covariance of R b::

            D(x) = (x - m)' V^-1 (x - m),    p = P(D(R b) > D(q) | y)

        Under a flat prior and normal errors, that is the F test. A single constraint
        has the p-value of `t_test`.

        Examples
        --------
        >>> import boxdiag as bd
        >>> cement = bd.datasets.load("hald_cement")
        >>> res = bd.bayes_lm("y ~ x1 + x2 + x3 + x4", cement).fit()
        >>> round(res.f_test("x3 = 0, x4 = 0").pvalue, 3)
        0.467
        """
        _refuse(invcov=invcov is not None)
        t_tests, subject = self.t_test(r_matrix, cov_p), self._subject
        rows, values, _ = t_tests._constraints
        joint = subject.posterior.joint(rows, values)
        return FTest(*self._header(subject), *joint, t_tests)

    def wald_test(
        self,
        r_matrix: Any,
        cov_p: None = None,
        invcov: None = None,
        use_f: bool | None = None,
        df_constraints: None = None,
        scalar: bool | None = True,
    ) -> FTest:
        """The `f_test`, by statsmodels' other name for it.

        Parameters
        ----------
        r_matrix, cov_p, invcov
            As for `f_test`.
        use_f, df_constraints, scalar : optional
            ``use_f=False``, any `df_constraints` and ``scalar=False`` are refused.

        Returns
        -------
        FTest
        """
        _refuse(
            use_f=use_f not in (None, True),
            df_constraints=df_constraints is not None,
            scalar=scalar not in (None, True),
        )
        return self.f_test(r_matrix, cov_p, invcov)

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Iterable[tuple[str, Any]] | None = None,
        combine_terms: Iterable[str] | None = None,
        scalar: bool | None = True,
    ) -> TermTests:
        """For each term, the `f_test` that all its coefficients are zero.

        Parameters
        ----------
        skip_single : bool
            Whether to leave out the terms that have one column.
        extra_constraints : list of (str, r_matrix), optional
            More rows, each with its name.
        combine_terms : list of str, optional
            More rows, each for all the terms whose names contain that text.
        scalar : bool
            The table holds floats, so False is refused.

        Returns
        -------
        TermTests
            With a `table`.

        Notes
        -----
        Every other term is kept, as in a type III analysis of variance. A term with
        redundant columns is tested in the part that is estimable.

        Examples
        --------
        >>> import boxdiag as bd
        >>> poisons = bd.datasets.load("poisons")
        >>> res = bd.bayes_lm("I(1 / time) ~ C(poison) * treat", poisons).fit()
        >>> round(float(res.wald_test_terms().table.pvalue["C(poison):treat"]), 3)
        0.387
        """
        _refuse(scalar=scalar not in (None, True))
        subject = self._subject
        groups = [
            (term.name, term.columns)
            for term in subject.terms
            if len(term.columns) > 1 or not skip_single
        ]
        notes = subject.interactions(name for name, _ in groups)
        for text in _as_list(combine_terms):
            matches = [term.columns for term in subject.terms if text in term.name]
            columns = np.concatenate(matches or [subject.term(text).columns])
            groups.append((text, columns))
        tests, deficient = [], []
        for name, columns in groups:
            rows = subject.estimable.within(columns)
            joint = JointTest(np.nan, np.nan, 0)
            if len(rows):
                joint = subject.posterior.joint(rows, np.zeros(len(rows)))
            if len(rows) < len(columns):
                deficient.append(name)
            tests.append((name, joint))
        for name, r_matrix in extra_constraints or ():
            rows, values, _ = subject.read(r_matrix)
            tests.append((str(name), subject.posterior.joint(rows, values)))
        if not tests:
            raise ValueError("Every term has one column. Leave out skip_single.")
        if deficient:
            reason = _UNDETERMINED.format(f"all of {listing(deficient)}")
            notes.append(f"{reason} The df count only the estimable part.")
        body = [(*joint, subject.posterior.df) for _, joint in tests]
        table = pd.DataFrame(body, [name for name, _ in tests], TermTests.COLUMNS)
        return TermTests(*self._header(subject, *notes), table)

    def t_test_pairwise(
        self,
        term_name: str,
        method: str | Sequence[str] = "hs",
        alpha: float = 0.05,
        factor_labels: Sequence[str] | None = None,
    ) -> PairwiseTests:
        """The `t_test` of each pair of a factor's levels, whatever its coding.

        Parameters
        ----------
        term_name : str
            A factor, as the formula writes it.
        method : str or list of str
            How to adjust for multiple testing: any method of statsmodels'
            ``multipletests``. By default Holm and Sidak's.
        alpha : float
            The level at which a pair is said to differ.
        factor_labels : list of str, optional
            Other names for the levels.

        Returns
        -------
        PairwiseTests
            With a `result_frame`. Pairs that are not estimable are left out.

        Notes
        -----
        If the term's columns hold c_i at level i, the row ``j-i`` is (c_j - c_i)'b.

        Examples
        --------
        >>> import boxdiag as bd
        >>> poisons = bd.datasets.load("poisons")
        >>> res = bd.bayes_lm("I(1 / time) ~ C(poison) + treat", poisons).fit()
        >>> res.t_test_pairwise("C(poison)").result_frame["coef"].round(2).to_dict()
        {'2-1': 0.47, '3-1': 2.0, '3-2': 1.53}
        """
        subject = self._subject
        term = subject.term(term_name)
        width = len(subject.names)
        rows, values, labels = constraints.pairs(term, width, factor_labels)
        methods = _as_list(method) or [""]
        methods = [one_of("method", x, multitest_alias) for x in methods]
        alpha = number("alpha", alpha, 1e-12, 1 - 1e-12, "Give a level such as 0.05.")
        notes = subject.interactions([term.name])
        known = subject.estimable.is_estimable(rows) & rows.any(axis=1)
        if not known.any():
            raise ValueError(_UNDETERMINED.format(f"any difference in {term.name!r}"))
        if not known.all():
            reason = _UNDETERMINED.format(listing([*compress(labels, ~known)]))
            notes.append(f"{reason} Those pairs are left out.")
        pairs = Constraints(rows[known], values[known], [*compress(labels, known)])
        contrasts = subject.posterior.contrasts(pairs.rows, pairs.values)
        pvalues = contrasts.pvalue
        with np.errstate(divide="ignore"):  # Sidak's formula, at a p-value of 1
            adjusted = {x: multipletests(pvalues, alpha, x)[:2] for x in methods}
        header = self._header(subject, *notes)
        return PairwiseTests(*header, pairs, contrasts, term.name, alpha, adjusted)

    def _header(
        self, subject: TestedPosterior, *notes: str
    ) -> tuple[About, str, float, float]:
        """Return the fields with which every test result begins."""
        about = self._about_with_cautions.noting(*notes)
        about = replace(about, subject=about.subject | {"Posterior": subject.kind})
        return (
            about,
            self._method_name,
            subject.posterior.df,
            subject.posterior.resolution,
        )


def _refuse(**is_given: bool) -> None:
    for option in compress(is_given, is_given.values()):
        raise ValueError(
            f"{_REFUSED[option]}. Leave out {option}, or test the least-squares fit."
        )


def _as_list(names: str | Iterable[str] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else list(names)
