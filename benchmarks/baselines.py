"""Plain NumPy for the jobs that no library does faster. x has a column of ones first.

These use the normal equations and check nothing, so they are a floor for well-behaved data.
"""

import numpy as np


def least_squares(x, y):
    """The coefficients, the residuals and the inverse of X'X."""
    inverse = np.linalg.inv(x.T @ x)
    estimate = inverse @ (x.T @ y)
    return estimate, y - x @ estimate, inverse


def robust_errors(x, y, power=1):
    """HC2, or HC3 with a power of 2."""
    _, residual, inverse = least_squares(x, y)
    solver = x @ inverse
    leverage = np.einsum("ij,ij->i", solver, x)
    return np.sqrt((residual**2 / (1 - leverage) ** power) @ solver**2)


def cluster_errors(x, y, codes):
    """CR1."""
    (n, p), (_, residual, inverse) = x.shape, least_squares(x, y)
    sums = inverse @ [np.bincount(codes, column * residual) for column in x.T]
    count = np.count_nonzero(np.bincount(codes))
    return np.sqrt(np.square(sums).sum(axis=1) * count / (count - 1) * (n - 1) / (n - p))


def cr2_errors(x, y, codes):
    """One p x p eigenproblem for each cluster, and no degrees of freedom."""
    _, residual, inverse = least_squares(x, y)
    root, order = np.linalg.cholesky(inverse), np.argsort(codes)
    parts = np.split(np.c_[x @ root, residual][order], np.cumsum(np.bincount(codes))[:-1])
    grams = np.array([part.T @ part for part in parts])
    values, vectors = np.linalg.eigh(grams[:, :-1, :-1])
    scores = (grams[:, -1:, :-1] @ vectors / np.sqrt(1 - values)[:, None]) @ vectors.mT
    return np.linalg.norm(scores[:, 0] @ root.T, axis=0)


def row_measures(x, residual, inverse, dfbetas=False):
    (n, p), solver = x.shape, x @ inverse
    leverage, total = np.einsum("ij,ij->i", solver, x), residual @ residual
    deleted = residual / (1 - leverage)
    sigma = np.sqrt((total - residual * deleted) / (n - p - 1))
    found = {
        "leverage": leverage,
        "studentized": residual / sigma / np.sqrt(1 - leverage),
        "cooks_distance": deleted**2 * leverage * (n - p) / (p * total),
    }
    if dfbetas:
        found["dfbetas"] = solver * (deleted / sigma)[:, None] / np.sqrt(np.diag(inverse))
    return found


def fitted_spread(x, residual, inverse):
    """The textbook estimate: regress the log of the squared residuals on the columns."""
    return np.exp(x @ (inverse @ (x.T @ np.log(residual**2 + 1e-12))) / 2)


def reweighted_errors(x, y, residual, inverse):
    sd = fitted_spread(x, residual, inverse)
    return robust_errors(x / sd[:, None], y / sd)


def looped_pairs(x, y, reps):
    """A product for each resample, which beats the rows' outer products once x is wide."""
    random, n, draws = np.random.default_rng(1), len(y), []
    both = np.c_[x, y]
    for _ in range(reps):
        counts = np.bincount(random.integers(n, size=n), minlength=n)
        rows = both[counts > 0] * np.sqrt(counts[counts > 0])[:, None]
        gram = rows.T @ rows
        draws.append(np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]))
    return np.array(draws)


def coverage(x, residual, inverse, reps):
    """How often classical and HC2 intervals cover, with errors drawn from the residuals."""
    (n, p), solver, random = x.shape, x @ inverse, np.random.default_rng(1)
    weights = solver**2 / (1 - np.einsum("ij,ij->i", solver, x))[:, None]
    sd, covered, size = fitted_spread(x, residual, inverse), [], max(8, 1_000_000 // n)
    for start in range(0, reps, size):
        errors = random.choice(residual / sd, (min(size, reps - start), n)) * sd
        misses = errors @ solver
        squares = np.square(errors - misses @ x.T)
        classical = squares.sum(axis=1)[:, None] / (n - p) * np.diag(inverse)
        covered.append([misses**2 < 3.84 * variance for variance in (classical, squares @ weights)])
    return np.concatenate(covered, axis=1).mean(axis=1)


def boxcox_power(x, y, inverse):
    """The best power, and the ends of its profile interval."""
    from scipy.optimize import brentq, minimize_scalar

    logs = np.log(y) - np.log(y).mean()

    def loss(power):
        z = np.expm1(power * logs) / power
        sums = z @ x
        return len(y) * np.log(z @ z - sums @ inverse @ sums)

    best = minimize_scalar(loss, bounds=(-3, 3))
    ends = [
        brentq(lambda power: loss(power) - best.fun - 3.8415, best.x, end, xtol=1e-5)
        for end in (-3, 3)
        if loss(end) > best.fun + 3.8415
    ]
    return best.x, *ends


def backward_aic(x, y, terms):
    """The names dropped. `terms` gives each one's columns, and each drop sweeps them out."""
    (estimate, residual, inverse), terms, dropped = least_squares(x, y), dict(terms), []
    total = residual @ residual
    while terms:
        rises = {
            name: estimate[k] @ np.linalg.solve(inverse[k, k], estimate[k])
            for name, k in terms.items()
        }
        change, name = min(
            (len(y) * np.log1p(rises[name] / total) - 2 * len(estimate[k]), name)
            for name, k in terms.items()
        )
        if change >= 0:
            break
        k, total = terms.pop(name), total + rises[name]
        step = np.linalg.solve(inverse[k, k], inverse[k]).T
        estimate, inverse = estimate - step @ estimate[k], inverse - step @ inverse[k]
        dropped.append(name)
    return dropped


def sample_fits(x, y, n, reps):
    """The coefficients and classical errors of many samples of n rows."""
    rows = np.c_[x, y][np.random.default_rng(1).integers(len(y), size=(reps, n))]
    gram = rows.mT @ rows
    inverse = np.linalg.inv(gram[:, :-1, :-1])
    draws = (inverse @ gram[:, :-1, -1:])[..., 0]
    variance = (gram[:, -1, -1] - (draws * gram[:, -1, :-1]).sum(axis=1)) / (n - x.shape[1])
    return draws, np.sqrt(variance[:, None] * np.diagonal(inverse, axis1=1, axis2=2))
