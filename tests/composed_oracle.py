"""The posterior under several discrepancies, by brute force from docs/method.md.

Every choice of what is present is a model of its own. Within one, every set of bad rows
and of wrong signs is summed, and the continuous unknowns are integrated by importance
sampling on Sobol points, whose error is measured between scrambles. Normal errors have
dense covariance matrices, with the coefficients in closed form, and sigma too if its
prior is conjugate. Under other laws, and for shifted rows, the coefficients, the levels
and the curves are among the unknowns, and the densities come from scipy.

Wild rows are left out; `wild_odds` shows how little they count.
"""

import itertools
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import integrate, linalg, special, stats

KAPPAS = 3.5, 3500
KINDS = {"scatter": 3 / 4, "up": 1 / 8, "down": 1 / 8}
FARTHEST = 5.5  # prior SDs, beyond which an unknown is given no weight
SCRAMBLES = 8
MOST_POINTS = 2**16  # in each scramble
PROPOSAL_DF = 4


@dataclass
class Problem:
    """Rows in time order within each group, with `chances` of 1 for named faults.

    `variance` has the parts on which the SD may depend, each as its columns and their
    effects' prior SD; those in `sure` are always present. `coef` maps a column to its
    prior mean and SD, and the rest of the prior is as in ``Prior``.
    """

    y: np.ndarray
    X: np.ndarray
    chances: dict
    weights: np.ndarray
    time: np.ndarray
    groups: np.ndarray
    variance: list = field(default_factory=list)
    sure: tuple | None = None
    curves: list = field(default_factory=list)
    unit: float = np.nan
    share: float | None = None
    kappa: float | None = None
    coef: dict = field(default_factory=dict)
    sigma: float = 1.0
    sigma_df: float = 0
    conjugate: bool = False
    use_closed_forms: bool = True
    is_additive: bool = False  # a bad row's error is added to the series' own


@dataclass
class Answer:
    params: np.ndarray
    bse: np.ndarray
    prob_bad: np.ndarray  # of being bad or of the wrong sign
    prob: pd.Series

    def gaps(self, params, bse, chances):
        """The worst in a mean (in SDs), in an SD (as a share) and in a chance."""
        return np.array(
            [
                np.max(np.abs(params - self.params) / self.bse),
                np.max(np.abs(bse / self.bse - 1)),
                np.max(np.abs(chances - self.chances)),
            ]
        )

    @property
    def chances(self):
        return np.r_[self.prob_bad, self.prob]


def contrasts(factor):
    levels, codes = np.unique(factor, return_inverse=True)
    columns = linalg.helmert(len(levels)).T[codes]
    return columns - columns.mean(axis=0)


def scores(x):
    """A column over its quartiles' spread, held near normal scores; and its size."""
    x = np.asarray(x)
    normal = stats.norm.ppf((stats.rankdata(x) - 0.5) / len(x))
    z = stats.norm.ppf([0.25, 0.5, 0.75])
    low, median, high = np.interp(z, np.sort(normal), np.sort(x))
    most = np.abs(normal) + 0.5
    held = np.clip((x - median) / (high - low) * (z[2] - z[0]), -most, most)[:, None]
    return [column - column.mean() for column in (held, np.abs(held))]


def curve(X, x, weights):
    """The square and the cube, orthonormal to the design in the weighted rows."""
    z = x - x.mean()
    q = np.linalg.qr(np.sqrt(weights)[:, None] * np.c_[X, z**2, z**3])[0]
    return q[:, -2:] * np.sqrt(len(x))


def wild_odds(error, n):
    """That a row with this error over sigma is wild, rather than good or scattered."""
    scattered = integrate.quad(
        lambda k: KAPPAS[0] / k**2 * stats.norm.pdf(error, scale=k), *KAPPAS
    )[0]
    tame = 0.9 * stats.norm.pdf(error) + 0.1 * KINDS["scatter"] * scattered
    return 0.01 / n * stats.t.pdf(error, 0.1) / tame


def skewed(log_zeta, arcsinh):
    """The arguments of ``genhyperbolic`` for a mean of 0 and a variance of 1."""
    zeta = np.exp(log_zeta)
    mean, square = (special.kve(k, zeta) / special.kve(0, zeta) for k in (1, 2))
    variance = square - mean**2
    c = 10 * np.tanh(np.sinh(arcsinh) / 10) / np.sqrt(variance / mean)
    sd, delta = np.sqrt(mean + c**2 * variance), np.sqrt(zeta)
    b = c * delta
    return 0, np.hypot(zeta, b), b, -c * mean / sd, delta / sd


def _sets(n, is_present, share, most=np.inf):
    """Every set of rows, and its log prior. With a learnt share, of `most` rows."""
    if not is_present:
        return np.zeros((1, n), bool), np.zeros(1)
    sets = np.array(list(itertools.product([False, True], repeat=n)))
    size = sets.sum(axis=1)
    if share is not None:
        return sets, size * np.log(share) + (n - size) * np.log1p(-share)
    sets, size = (x[size <= most] for x in (sets, size))
    a, b = 1 + size, 9 + n - size
    below_half = special.betainc(a, b, 0.5) / special.betainc(1, 9, 0.5)
    return sets, special.betaln(a, b) - special.betaln(1, 9) + np.log(below_half)


def _some_of(parts, sure):
    """Each choice among the parts, with its chance given that the fault is present."""
    m = len(parts)
    masks = np.array(list(itertools.product([False, True], repeat=m)))
    if sure is None:
        masks = masks[1:]
        chances = np.prod(np.where(masks, 1, m) / (m + 1), axis=1)
    else:
        masks = masks[masks[:, list(sure)].all(axis=1)]
        chances = np.ones(len(masks))
    chosen = [list(itertools.compress(parts, mask)) for mask in masks]
    return list(zip(chosen, chances / chances.sum(), strict=True))


def _models(problem):
    """Each model as a dict of its faults and their forms, with its prior chance."""
    chances, choices = problem.chances, []
    forms = {
        "variance": lambda: _some_of(problem.variance, problem.sure),
        "curvature": lambda: _some_of(problem.curves, None),
        "outlier": lambda: [("scatter", 1)] if problem.kappa else KINDS.items(),
    }
    for fault in chances.keys() - {"tails", "skew"}:
        own = forms.get(fault, lambda: [(True, 1)])()
        present = [({fault: form}, chances[fault] * x) for form, x in own]
        choices.append([({}, 1 - chances[fault]), *present])
    laws = {law: chances.get(law, 0) for law in ("tails", "skew")}
    if laws["skew"] == 1:
        laws["tails"] = 0
    present = [({law: True}, x) for law, x in laws.items()]
    choices.append([({}, 1 - sum(laws.values())), *present])
    choices.sort(key=lambda choice: list(choice[-1][0]))
    for picks in itertools.product(*choices):
        if chance := np.prod([x for _, x in picks]):
            yield {k: v for faults, _ in picks for k, v in faults.items()}, chance


class _Model:
    """One choice of what is present. Arrays have a first axis of draws, or of one."""

    def __init__(self, problem, faults):
        self.problem, self.faults = problem, faults
        self.n, self.p = problem.X.shape
        self.root = np.sqrt(problem.weights)
        self.X = self.root[:, None] * problem.X
        has_rows = "outlier" in problem.chances
        self.bad, self.log_bad = _sets(
            self.n, "outlier" in faults, problem.share, most=(self.n - 2) // 2
        )
        self.flips, self.log_flips = _sets(
            self.n, "sign" in faults, None if has_rows else problem.share
        )
        self.Z = np.zeros((self.n, 0))
        if "cluster" in faults:
            members = problem.groups[:, None] == np.unique(problem.groups)
            self.Z = members * (self.root / stats.gmean(self.root))[:, None]
        self._link()
        sds = 1.5 if problem.chances.get("curvature") == 1 else np.array([0.4, 0.2])
        curves = (problem.unit * sds * x for x in faults.get("curvature", []))
        self.curves = np.hstack([self.X[:, :0], *curves])
        self.is_closed = (
            problem.use_closed_forms
            and not faults.keys() & {"tails", "skew"}
            and faults.get("outlier", "scatter") == "scatter"
        )

        # The prior on the coefficients, as rows with errors of SD 1.
        columns = list(problem.coef)
        means, sds = np.reshape([*problem.coef.values()], (-1, 2)).T
        self.prior_X, self.prior_z = np.eye(self.p)[columns] / sds[:, None], means / sds

        self.counts = {
            "ar1": "ar1" in faults,
            "boxcox": "boxcox" in faults,
            "cluster": "cluster" in faults,
            "kappa": "outlier" in faults and not problem.kappa,
            # If outliers are in doubt, their least size goes by their share.
            "share": "outlier" in faults
            and not problem.kappa
            and problem.chances["outlier"] < 1,
            "tails": "tails" in faults,
            "skew": 2 * ("skew" in faults),
            "variance": sum(x.shape[1] for x, _ in faults.get("variance", [])),
        }
        self.with_priors = sum(self.counts.values())
        self.is_sigma_known = np.isinf(problem.sigma_df)
        is_conjugate = "curvature" not in faults and (problem.conjugate or not columns)
        self.is_sigma_drawn = not (
            self.is_sigma_known or (self.is_closed and is_conjugate)
        )
        self.size = self.with_priors + self.is_sigma_drawn
        self.design = np.c_[self.X, self.Z, self.curves]
        self.size += 0 if self.is_closed else self.design.shape[1]

    def _link(self):
        """In each set, the row that a good row follows, and the run that it is in."""
        self.follows = np.full(self.bad.shape, -1)
        self.runs = np.tile(np.arange(self.n), (len(self.bad), 1))
        groups = self.problem.groups
        if "ar1" not in self.faults:
            return
        for i, bad in enumerate(self.bad):
            for t in np.flatnonzero(~bad):
                last_two = [s for s in range(t) if groups[s] == groups[t]][-2:]
                if good := [s for s in last_two if not bad[s]]:
                    self.follows[i, t] = good[-1]
                    self.runs[i, t] = self.runs[i, good[-1]]

    def _unknowns(self, u):
        """From standard normal variables, by the priors."""
        problem, n = self.problem, self.n
        ends = np.cumsum([*self.counts.values()])
        parts = zip(self.counts, np.split(u, ends, axis=1), strict=False)
        x = {name: part for name, part in parts if part.size}
        named = {name for name, chance in problem.chances.items() if chance == 1}
        one = np.ones((1, 1))
        at = {"phi": 0 * one, "tau": 0 * one, "kappa": (problem.kappa or 1) * one}
        at["s"] = np.ones((1, n))
        if "ar1" in x:
            at["phi"] = (2 * special.ndtr(x["ar1"]) - 1) * (1 - 0.1 / n)
        if "cluster" in x:
            at["tau"] = 0.7 * np.exp(x["cluster"] * (1.5 if "cluster" in named else 1))
        if "kappa" in x:
            low, high = KAPPAS
            at["kappa"] = 1 / (
                1 / high + special.ndtr(x["kappa"]) * (1 / low - 1 / high)
            )
        at["log_bad"] = self.log_bad[:, None]
        if "share" in x:
            prior, size = stats.beta(1, 9), self.bad.sum(axis=1)
            share = prior.ppf(special.ndtr(x["share"]) * prior.cdf(0.5))
            at["kappa"] = at["kappa"] / (1 - share)
            logs = special.xlogy(size, share) + (n - size) * np.log1p(-share)
            at["log_bad"] = logs[..., None]
        if "variance" in x:
            columns = np.hstack([part * sd for part, sd in self.faults["variance"]])
            at["s"] = np.exp(x["variance"] @ columns.T)

        at["law"], at["middle"], at["width"] = stats.norm.logpdf, 0, 1
        if "tails" in x:
            df = 1 + np.exp(0.9 + 0.7 * x["tails"] + 0.15 * x["tails"].clip(0, 8) ** 2)
            at["law"] = lambda e: stats.t.logpdf(e, df)
        if "skew" in x:
            shape = skewed(0.3 + 1.2 * x["skew"][:, :1], 1.2 * x["skew"][:, 1:])
            at["law"] = lambda e: stats.genhyperbolic.logpdf(e, *shape)
            _, a, b, loc, scale = shape  # roughly where its bulk is, to place points
            zeta = np.sqrt(a**2 - b**2)
            at["middle"] = loc + scale * b / zeta
            at["width"] = scale * np.sqrt(1 / zeta + (b / zeta) ** 2 / (1 + zeta))

        y = np.where(self.flips, -problem.y, problem.y)[None]
        if "boxcox" in x:
            power = 0.25 + x["boxcox"] * (10 if "boxcox" in named else 0.75)
            g = stats.gmean(problem.y)  # so that the Jacobian is 1
            y = g + g * special.boxcox(y / g, power[:, :, None])
        at["z"] = self.root * y  # by draw, set of wrong signs and row
        return at

    def _covariances(self, at, bad, runs):
        """Of z over sigma, without the levels; by draw and set of bad rows."""
        time, groups = self.problem.time, self.problem.groups
        series = at["phi"][:, :, None, None] ** np.abs(time[:, None] - time)
        kappa = at["kappa"][:, :, None, None]
        extra = (kappa**2 - 1) * (bad[:, :, None] * np.eye(self.n))
        if self.problem.is_additive:
            errors = series * (groups[:, None] == groups) + extra
        else:
            errors = series * (runs[:, :, None] == runs[:, None]) + extra
        return errors * (at["s"][:, :, None] * at["s"][:, None])[:, None]

    def _closed(self, at, u):
        """Normal errors. The terms are by draw, set of bad rows and of wrong signs."""
        problem, X = self.problem, self.X
        sigma = np.full((1, 1, 1), problem.sigma)
        if self.is_sigma_drawn:
            sigma = problem.unit * np.exp(u[:, :, None])
        C = self._covariances(at, self.bad, self.runs)
        C = C + at["tau"][:, :, None, None] ** 2 * (self.Z @ self.Z.T)
        C = C + self.curves @ self.curves.T / sigma[..., None] ** 2
        W, z = np.linalg.inv(C), at["z"][:, None]
        pull = (np.full_like(sigma, problem.sigma) if problem.conjugate else sigma) ** 2
        prior_X, prior_z = self.prior_X, self.prior_z
        A = X.T @ W @ X + pull[..., None] * (prior_X.T @ prior_X)
        V, zW = np.linalg.inv(A), z @ W
        score = zW @ X + pull[..., None] * (prior_z @ prior_X)
        mean = score @ V
        S = np.sum(zW * z, 3) + pull * (prior_z @ prior_z) - np.sum(score * mean, 3)
        nu = self.n + len(prior_z) - self.p
        log = -(np.linalg.slogdet(C)[1] + np.linalg.slogdet(A)[1])[..., None] / 2
        log = log + len(prior_z) / 2 * np.log(pull) - nu / 2 * np.log(2 * np.pi)
        if self.is_sigma_known or self.is_sigma_drawn:
            variance = sigma**2
            log = log - nu * np.log(sigma) - S / variance / 2 + self._log_sigma(sigma)
        else:
            S, nu = S + problem.sigma_df * problem.sigma**2, nu + problem.sigma_df
            log = log + special.gammaln(nu / 2) - nu / 2 * np.log(S / 2) - np.log(2)
            variance = S / (nu - 2)
        spread = np.diagonal(V, axis1=2, axis2=3)[:, :, None] * variance[..., None]
        log = log + at["log_bad"] + self.log_flips
        weight, top = _scaled(log)
        moments = [
            np.einsum("dbs,dbsp->dp", weight, x) for x in (mean, mean**2 + spread)
        ]
        return top, self._sums(weight, moments)

    def _place(self, at, u):
        """Sigma and the design's multiples, placed by a normal fit; the Jacobian."""
        problem, design, count = self.problem, self.design, len(u)
        C = self._covariances(at, self.bad[:1], self.runs[:1])[:, 0]
        W, z = np.linalg.inv(C), at["z"][:, :1]
        sds = self._sds(at, np.full((1, 1), problem.unit)) / problem.unit
        ridge = np.pad(sds**-2, [(0, 0), (self.p, 0)])[:, None] * np.eye(len(design.T))
        V = np.linalg.inv(design.T @ W @ design + ridge)
        score = z @ W @ design
        centre = score @ V
        S = np.sum(z @ W * z, axis=2) - np.sum(score * centre, axis=2)
        scale = np.sqrt(S / (self.n - self.p)) * np.ones((count, 1))
        sigma = scale * np.exp(u[:, -1:] / 3) / at["width"]
        log_jacobian = -np.log(3)
        if self.is_sigma_known:
            scale = sigma = np.full((count, 1), problem.sigma)
            log_jacobian = 0
        scale = np.hypot(sigma * at["width"], scale / 2)
        offset = (sigma * at["middle"] * at["s"])[:, None]
        centre = centre - offset @ W @ design @ V
        values, vectors = np.linalg.eigh(V)
        root = (vectors * np.sqrt(values)[:, None]) @ vectors.swapaxes(1, 2)
        both = centre[:, 0] + scale * (u[:, None, : len(design.T)] @ root)[:, 0]
        log_jacobian += np.log(scale * np.sqrt(values)).sum(axis=1)
        return sigma, both, log_jacobian

    def _log_sigma(self, sigma):
        """The log prior density of log sigma."""
        df, guess = self.problem.sigma_df, self.problem.sigma
        return 0 if np.isinf(df) else -df * (np.log(sigma) + (guess / sigma) ** 2 / 2)

    def _sds(self, at, sigma):
        """Of the levels and of the curves' multiples, under the prior."""
        is_level = np.arange(len(self.design.T) - self.p) < len(self.Z.T)
        return np.where(is_level, at["tau"] * sigma, 1.0)

    def _log_prior(self, at, sigma, beta, others):
        """With the constants that `_closed` has."""
        sd = sigma / self.problem.sigma if self.problem.conjugate else 1
        log = stats.norm.logpdf(beta @ self.prior_X.T, self.prior_z, sd).sum(axis=1)
        log += stats.norm.logpdf(others, scale=self._sds(at, sigma)).sum(axis=1)
        return log + self._log_sigma(sigma[:, 0])

    def _sampled(self, at, u):
        """Any law. A set's density is a product over rows, so a matrix product sums."""
        sigma, multiples, log = self._place(at, u)
        beta, others = np.split(multiples, [self.p], axis=1)
        log = log + self._log_prior(at, sigma, beta, others)
        sd, fitted = sigma * at["s"], multiples @ self.design.T
        log = log - np.log(sd).sum(axis=1)
        e, law = (at["z"][:, 0] - fitted) / sd, at["law"]
        if "sign" in self.faults:
            assert not self.faults.keys() & {"ar1", "outlier"}
            flipped = (at["z"][:, -1] - fitted) / sd
            terms = (
                _finite(law(e)) @ ~self.flips.T + _finite(law(flipped)) @ self.flips.T
            )
            terms = terms[:, None]
        else:
            terms = self._by_set(at, e)[:, :, None]
        weight, top = _scaled(terms + at["log_bad"] + self.log_flips)
        total = weight.sum(axis=(1, 2))[:, None]
        return top + log, self._sums(weight, [total * beta, total * beta**2])

    def _by_set(self, at, e):
        time, kind = self.problem.time, self.faults.get("outlier", "scatter")
        rows = np.arange(self.n)
        own = np.where(self.bad, -2, self.follows)
        links = np.unique(np.c_[np.tile(rows, len(own)), own.ravel()], axis=0)
        t, s = links[links[:, 1] > -2].T
        rho = np.where(s < 0, 0, at["phi"] ** np.abs(time[t] - time[s]))
        sd = np.sqrt(1 - rho**2)
        good = at["law"]((e[:, t] - rho * e[:, s]) / sd) - np.log(sd)
        kappa = at["kappa"]
        loc, scale = {"scatter": (0, kappa), "up": (kappa, 1), "down": (-kappa, 1)}[
            kind
        ]
        bad = stats.norm.logpdf(e, loc, scale)
        return _finite(good) @ (own[:, t] == s).T + _finite(bad) @ self.bad.T

    def _sums(self, weight, moments):
        total = weight.sum(axis=(1, 2))[:, None]
        sound = (
            np.sum(weight @ ~self.flips * ~self.bad, axis=1)
            if len(self.flips) > 1
            else weight[:, :, 0] @ ~self.bad
        )
        return np.hstack([total, *moments, total - sound])

    def integrand(self, u):
        """At each point, a log factor and the sums over the sets that it multiplies."""
        step = max(1, 2**15 // (len(self.bad) * len(self.flips)))
        step *= 1 if self.is_closed else 16
        logs, sums = [], []
        for start in range(0, len(u), step):
            x, rest = np.split(u[start : start + step], [self.with_priors], axis=1)
            with np.errstate(all="ignore"):
                at = self._unknowns(np.clip(x, -FARTHEST, FARTHEST))
                log, own = (self._closed if self.is_closed else self._sampled)(at, rest)
            log = log + stats.norm.logpdf(x).sum(axis=1)
            is_lost = (np.abs(x) > FARTHEST).any(axis=1) | ~np.isfinite(
                log + own.sum(1)
            )
            logs.append(np.where(is_lost, -np.inf, log))
            sums.append(np.where(is_lost[:, None], 0, own))
        return np.concatenate(logs), np.vstack(sums)


def _finite(log):
    return np.nan_to_num(log, nan=-1e200, neginf=-1e200, posinf=-1e200)


def _scaled(log):
    log = _finite(log)
    top = log.max(axis=(1, 2))
    return np.exp(log - top[:, None, None]), top


def _by_spread(weight, sums, p):
    """Each point's share of the coefficients' variances, which lies in the tails."""
    ratios = sums[:, 1 : 1 + 2 * p] / sums[:, :1].clip(1e-300)
    means, squares = np.split(ratios, 2, axis=1)
    centre = weight @ means
    spread = weight[:, None] * (squares - 2 * means * centre + centre**2)
    return np.mean(spread / spread.sum(axis=0), axis=1)


class _Integral:
    """Importance sums from a multivariate t, first fitted to the model's posterior."""

    def __init__(self, model, rng):
        self.model, size = model, model.size
        self.mean, self.root = np.zeros(size), np.eye(size)
        self.count = 2 ** min(3 + size, 7) if model.is_closed else 2**10
        for _ in range(3 if size else 0):
            u, log, sums = self._draw(
                stats.qmc.Sobol(size + 1, seed=rng), 4 * self.count
            )
            weight = np.exp(log - log.max()) * sums[:, 0]
            weight /= weight.sum()
            weight = (weight + _by_spread(weight, sums, model.p)) / 2
            self.mean = weight @ u
            spread = (u - self.mean).T * weight @ (u - self.mean)
            # A fit that rests on few points keeps some of the last one's width.
            spread += self.root @ self.root.T * min(1, size * weight @ weight) / 4
            self.root = np.linalg.cholesky(spread)
        self.streams = [stats.qmc.Sobol(size + 1, seed=rng) for _ in range(SCRAMBLES)]
        self.drawn, self.totals, self.top = 0, 0, None
        self.refine()

    def _draw(self, stream, count):
        size, points = self.model.size, stream.random(count) + 2.0**-31
        if size == 1:
            t = stats.t.ppf(points[:, :1], PROPOSAL_DF)
        else:
            chi = np.sqrt(stats.chi2.ppf(points[:, -1:], PROPOSAL_DF) / PROPOSAL_DF)
            t = special.ndtri(points[:, :-1]) / chi
        proposal = stats.multivariate_t(np.zeros(size), df=PROPOSAL_DF).logpdf(t)
        u = self.mean + t @ self.root.T
        log, sums = self.model.integrand(u)
        return u, log - proposal + np.log(np.diag(self.root)).sum(), sums

    def refine(self):
        """Double the points. `sums` then has a row for each scramble, over e^top."""
        if not self.model.size:
            (self.top,), sums = self.model.integrand(np.zeros((1, 0)))
            self.sums = np.tile(sums, (SCRAMBLES, 1))
            return
        count = self.drawn or self.count
        draws = [self._draw(stream, count)[1:] for stream in self.streams]
        self.top = self.top or max(log.max() for log, _ in draws)
        self.totals += np.array([np.exp(log - self.top) @ sums for log, sums in draws])
        self.drawn += count
        self.sums = self.totals / self.drawn


def solve(problem, within=0.008):
    """The posterior, and its standard errors in the terms of `Answer.gaps`."""
    p, rng = problem.X.shape[1], np.random.default_rng(0)
    models, chances = zip(*_models(problem), strict=True)
    integrals = [_Integral(_Model(problem, faults), rng) for faults in models]
    optional = [name for name, chance in problem.chances.items() if chance < 1]
    has = np.array([[name in faults for name in optional] for faults in models])

    def answer(sums):
        total = sums[:, 0].sum()
        mean, square, bad = np.split(sums.sum(axis=0)[1:] / total, [p, 2 * p])
        prob = pd.Series(sums[:, 0] @ has / total, optional)
        return Answer(mean, np.sqrt(square - mean**2), bad, prob)

    def errors(sums):
        """By the jackknife over the scrambles."""
        whole = answer(sums.mean(axis=1))
        parts = [answer(np.delete(sums, i, 1).mean(axis=1)) for i in range(SCRAMBLES)]
        each = [
            [x.params / whole.bse for x in parts],
            [x.bse / whole.bse for x in parts],
            [x.chances for x in parts],
        ]
        return np.sqrt([np.var(x, axis=0).max() * (SCRAMBLES - 1) for x in each])

    while True:
        tops = np.array([x.top for x in integrals])
        factors = np.array(chances) * np.exp(tops - tops.max())
        sums = factors[:, None, None] * np.array([x.sums for x in integrals])
        if (error := errors(sums)).max() <= within:
            return answer(sums.mean(axis=1)), error
        # Refine the model whose own scatter between scrambles adds most error.
        means, shares = sums.mean(axis=1, keepdims=True), []
        for is_own in np.eye(len(sums), dtype=bool):
            shares.append(errors(np.where(is_own[:, None, None], sums, means)).max())
        worst = integrals[np.argmax(shares)]
        if worst.drawn >= MOST_POINTS:
            return answer(sums.mean(axis=1)), error
        worst.refine()
