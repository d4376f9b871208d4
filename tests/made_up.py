"""Made-up tables, and slow obvious versions of what the fast paths compute."""

import numpy as np


def table(n=60, seed=0, clusters=12):
    random = np.random.default_rng(seed)
    x, w = random.normal(size=n), random.lognormal(sigma=0.5, size=n)
    group = random.integers(clusters, size=n)
    group[:clusters] = np.arange(clusters)
    y = 1 + 0.5 * x - w + random.normal(size=n) * (0.5 + np.abs(x))
    return {
        "y": y,
        "x": x,
        "w": w,
        "g": np.array(["a", "b", "c"])[np.arange(n) % 3],
        "cluster": group,
        "weight": random.uniform(0.5, 2, n),
        "t": np.arange(n),
        "event": (y + random.logistic(size=n) > 0).astype(int),
    }


def matrix(data, *names):
    return np.column_stack([np.ones(len(data["y"])), *(data[name] for name in names)])


def least_squares(x, y):
    return np.linalg.lstsq(x, y, rcond=None)[0]


def leverage(x):
    return np.square(np.linalg.qr(x)[0]).sum(axis=1)


def sandwich_errors(x, y, inflation=1.0, groups=None):
    scores = np.linalg.pinv(x) * ((y - x @ least_squares(x, y)) * np.sqrt(inflation))
    if groups is not None:
        scores = np.array([np.bincount(groups, line) for line in scores])
    return np.linalg.norm(scores, axis=1)


def hc2_errors(x, y):
    return sandwich_errors(x, y, 1 / (1 - leverage(x)))


def within_clusters(x, groups, values, power):
    """(I - H)^-power of each cluster's own block, times the values."""
    hat, out = x @ np.linalg.pinv(x), np.empty(len(values))
    for group in np.unique(groups):
        own = groups == group
        strength, axes = np.linalg.eigh(np.eye(own.sum()) - hat[np.ix_(own, own)])
        out[own] = axes @ (axes.T @ values[own] * strength**-power)
    return out


def cr2_errors(x, y, groups):
    adjusted = within_clusters(x, groups, y - x @ least_squares(x, y), 0.5)
    return np.linalg.norm(
        [np.bincount(groups, row * adjusted) for row in np.linalg.pinv(x)], axis=1
    )
