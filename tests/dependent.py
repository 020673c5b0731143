"""Data whose rows are related, each with the options that say how.

Every maker takes a generator, and returns a frame with y and x. The slope of x is one.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import signal, spatial

import boxdiag as bd

OUTLIER_SHARE, OUTLIER_SD = 0.05, 8


def _with_response(frame, x, errors):
    return pd.DataFrame(frame).assign(x=x, y=2 + x + errors)


def nested(rng, schools=12, classes=4, pupils=4):
    """The regressor varies between the classes of a school."""
    room = np.arange(schools * classes).repeat(pupils)
    school, n = room // classes, len(room)
    x, level = rng.standard_normal((2, schools * classes))[:, room]
    errors = 0.8 * rng.standard_normal(schools)[school] + 0.7 * level
    frame = {"school": school, "room": room}
    return _with_response(frame, x, errors + rng.standard_normal(n))


def crossed(rng, subjects=20, items=15):
    """A fifth of the cells are empty, and the regressor varies along both factors."""
    subject, item = np.divmod(np.arange(subjects * items), items)
    both = rng.standard_normal((2, subjects))[:, subject]
    both += rng.standard_normal((2, items))[:, item]
    errors = 0.7 * both[1] + rng.standard_normal(len(item))
    data = _with_response({"subject": subject, "item": item}, both[0], errors)
    return data[rng.random(len(item)) < 0.8]


def slopes(rng, groups=20, size=8, sd=0.5):
    g, n = np.arange(groups).repeat(size), groups * size
    x, (level, other) = rng.standard_normal(n), rng.standard_normal((2, groups))[:, g]
    errors = level + sd * (0.5 * level + 0.75**0.5 * other) * x
    return _with_response({"g": g}, x, errors + rng.standard_normal(n))


def autoregression(rng, n, first, seasonal=(), season=12):
    polynomial = np.r_[1, -np.array(first)]
    for phi in seasonal:
        polynomial = np.convolve(polynomial, np.r_[1, np.zeros(season - 1), -phi])
    return signal.lfilter([1], polynomial, rng.standard_normal(n + 400))[400:]


def seasonal(rng, n=144):
    """Eleven and a half years of months, of which some are missing."""
    x, errors = (autoregression(rng, n, [phi], [0.6]) for phi in (0.7, 0.5))
    return _with_response({"t": np.arange(n)}, x, errors)[rng.random(n) < 0.96]


def second_order(rng, n=120):
    x, errors = autoregression(rng, n, [0.8]), autoregression(rng, n, [1.0, -0.4])
    return _with_response({"t": np.arange(n)}, x, errors)


def field(rng, points, scale):
    """A field with the exponential covariance, which is rougher than the model's."""
    cov = np.exp(-spatial.distance_matrix(points, points) / scale)
    return np.linalg.cholesky(cov) @ rng.standard_normal(len(points))


def mapped(rng, n=150, sd=1.2, scale=0.2):
    points = rng.random((n, 2))
    x = field(rng, points, 0.2) + 0.7 * rng.standard_normal(n)
    errors = sd * field(rng, points, scale) + rng.standard_normal(n)
    return _with_response({"east": points[:, 0], "north": points[:, 1]}, x, errors)


def latent(rng, n=150):
    return _with_response({}, rng.standard_normal(n), rng.standard_normal(n))


class Scenario(NamedTuple):
    make: object
    fault: str
    options: dict

    def sample(self, seed, has_outliers=False):
        data = self.make(rng := np.random.default_rng(seed))
        is_outlier = has_outliers & (rng.random(len(data)) < OUTLIER_SHARE)
        data = data.assign(
            y=data["y"] + OUTLIER_SD * is_outlier * rng.standard_normal(len(data))
        )
        return data.assign(y=data["y"].clip(*self.options.get("limits", ())))

    def samples(self, count, has_outliers):
        return [self.sample(1000 + i, has_outliers) for i in range(count)]

    def estimate(self, data, has_outliers):
        """The slope and its 95% interval, under the model that made the data."""
        against = [self.fault, *["outlier"] * has_outliers]
        post = (
            bd.ols("y ~ x", data)
            .fit()
            .robust_posterior(against=against, **self.options)
        )
        return post.params["x"], *post.conf_int().loc["x"]


COORDS = {"coords": ["east", "north"]}
SCENARIOS = {
    "nested": Scenario(nested, "cluster", {"groups": ["school", "room"]}),
    "crossed": Scenario(crossed, "cluster", {"groups": ["subject", "item"]}),
    "slopes": Scenario(slopes, "slopes", {"groups": "g"}),
    "seasonal": Scenario(seasonal, "lags", {"order_by": "t"}),
    "second order": Scenario(second_order, "lags", {"order_by": "t"}),
    "spatial": Scenario(mapped, "spatial", COORDS),
    "censored": Scenario(latent, "censored", {"limits": (1.5, 4.0)}),
}
