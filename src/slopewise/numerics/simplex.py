"""Exact quantile regression by descent from vertex to vertex (Barrodale and Roberts, 1973).

At a vertex, `rank` rows are fitted exactly. Each step frees the one that most wants to leave and
moves along that edge, past as many rows as still lowers the loss.
"""

import numpy as np

from slopewise.numerics import Array
from slopewise.numerics.compiled import kernel

OPTIMAL, UNBOUNDED, STALLED = 0, 1, 2


@kernel
def _combine(out: Array, weights: Array, z: Array) -> None:
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(len(z)):
        weight, row = weights[j], z[j]
        for i in range(len(out)):
            out[i] += weight * row[i]


@kernel
def _crossing(steps: Array, rows: Array, count: int, pull: Array, needed: float) -> int:
    """Partly sort the steps, and give the place at which the rows' pull first reaches `needed`."""
    low, high = 0, count
    while low < high:
        a, b, c = steps[low], steps[(low + high) // 2], steps[high - 1]
        pivot = min(a, b, c) if high - low > 16 else b  # the answer is usually near the start
        at, place, total = low, low, 0.0
        for k in range(low, high):
            if steps[k] <= pivot:
                steps[at], steps[k] = steps[k], steps[at]
                rows[at], rows[k] = rows[k], rows[at]
                total += pull[rows[at]]
                if steps[at] == pivot:
                    place = at
                at += 1
        last = at - 1
        steps[place], steps[last] = steps[last], steps[place]
        rows[place], rows[last] = rows[last], rows[place]
        if total < needed:
            low, needed = at, needed - total
        elif total - pull[rows[last]] < needed:
            return last
        else:
            high = last
    return low if low < count else -1


@kernel
def descend(
    z: Array,
    residual: Array,
    weights: Array,
    tau: float,
    outside: Array,
    basis: Array,
    moved: Array,
) -> int:
    """Minimise the weighted check loss of `residual - moved @ z`, less `outside @ moved`.

    Fills `moved` and `basis`, whose entry is -1 for a direction that no row pins down.
    """
    rank, n = z.shape
    edges, gradient = np.zeros((rank, rank)), np.empty(rank)
    side, along, pull = np.empty(n), np.empty(n), np.empty(n)
    steps, rows, entering = np.empty(n + 1), np.empty(n + 1, np.uint32), np.empty(rank)
    size = 0.0
    for i in range(n):
        side[i] = 1.0 if residual[i] > 0 else -1.0
        size += weights[i] * abs(z[0, i])
    for j in range(rank):
        edges[j, j], basis[j], moved[j], total = 1.0, -1, 0.0, outside[j]
        for i in range(n):
            total += weights[i] * (tau - 0.5 + side[i] / 2) * z[j, i]
        gradient[j] = total
    stuck = np.zeros(rank, np.uint8)
    for _ in range(200 * rank + 10 * n):
        best, sign, rate, score = -1, 0.0, 0.0, 0.0
        for j in range(rank):
            gain, length = 0.0, 0.0
            for k in range(rank):
                gain += gradient[k] * edges[j, k]
                length += edges[j, k] * edges[j, k]
            own = weights[basis[j]] if basis[j] >= 0 else 0.0
            net = abs(gain) - own * (1 - tau if gain > 0 else tau)
            worth = net / np.sqrt(length) + (1e100 if basis[j] < 0 else 0.0)
            if not stuck[j] and worth > score and (basis[j] < 0 or net > 1e-10 * own):
                best, sign, rate, score = j, 1.0 if gain > 0 else -1.0, net, worth
        if best < 0:
            return OPTIMAL
        _combine(along, edges[best], z)
        reach = 0.0
        for i in range(n):
            along[i] *= sign
            pull[i] = weights[i] * abs(along[i])
            reach += abs(along[i])
        count, tiny = 0, 1e-9 * reach / n + 1e-13
        for i in range(n):
            rows[count] = i
            count += along[i] * side[i] > tiny
        for k in range(count):
            steps[k] = residual[rows[k]] / along[rows[k]]
        place = _crossing(steps, rows, count, pull, max(rate * (1 - 1e-12), 1e-300))
        if place < 0:
            if basis[best] >= 0 or rate > 1e-9 * size:
                return UNBOUNDED
            stuck[best] = 1
            continue
        step, new, old = steps[place], rows[place], basis[best]
        for i in range(n):
            residual[i] -= step * along[i]
        for k in range(place):
            i = rows[k]
            for j in range(rank):
                gradient[j] -= side[i] * weights[i] * z[j, i]
            side[i] = -side[i]
        for j in range(rank):
            moved[j] += step * sign * edges[best, j]
            gradient[j] -= weights[new] * (tau - 0.5 + side[new] / 2) * z[j, new]
            if old >= 0:
                gradient[j] += weights[old] * (tau - 0.5 - sign / 2) * z[j, old]
            entering[j] = 0.0
            for k in range(rank):
                entering[j] += edges[j, k] * z[k, new]
        if old >= 0:
            side[old] = -sign
        side[new], residual[new], basis[best] = 0.0, 0.0, new
        for k in range(rank):
            edges[best, k] /= entering[best]
        for j in range(rank):
            if j != best:
                for k in range(rank):
                    edges[j, k] -= entering[j] * edges[best, k]
    return STALLED


@kernel
def descend_each(z: Array, residual: Array, weights: Array, tau: float, out: Array) -> None:
    """One problem for each row of `weights`, on the rows that it uses. Unsolved ones give NaN."""
    rank, n = z.shape
    basis, outside = np.empty(rank, np.int64), np.zeros(rank)
    used = np.empty(n + 1, np.uint32)
    for b in range(len(weights)):
        count = 0
        for i in range(n):
            used[count] = i
            count += weights[b, i] > 0
        own, left, mass = np.empty((rank, count)), np.empty(count), np.empty(count)
        for k in range(count):
            left[k], mass[k] = residual[used[k]], weights[b, used[k]]
        for j in range(rank):
            for k in range(count):
                own[j, k] = z[j, used[k]]
        if descend(own, left, mass, tau, outside, basis, out[b]) != OPTIMAL:
            for j in range(rank):
                out[b, j] = np.nan
