"""A fit with a covariance: intervals, contrasts and Wald tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from slopewise.covariance.base import Covariance, FixedDf, unit_rows
from slopewise.covariance.choice import choose_se, covariance_of
from slopewise.document import formats
from slopewise.document.blocks import Column
from slopewise.errors import SlopewiseError, choose
from slopewise.fitting.fit import Fit
from slopewise.fitting.profiles import profile
from slopewise.numerics import Array
from slopewise.numerics.distributions import f_p_value, ratio, t_critical, t_p_value
from slopewise.numerics.factorisation import whitener
from slopewise.numerics.parallel import Memo
from slopewise.sources.frames import Library


@dataclass(frozen=True)
class Inferred:
    """Estimated quantities, each with a test and an interval. The names are those of `tidy()`."""

    estimate: Array
    std_error: Array
    df: Array
    statistic: Array
    p_value: Array
    conf_low: Array
    conf_high: Array

    def records(self) -> dict[str, Any]:
        return dict(vars(self))

    def take(self, rows: Array) -> Self:
        return replace(self, **{name: values[rows] for name, values in vars(self).items()})

    @property
    def bounds(self) -> list[tuple[float, float]]:
        return list(zip(self.conf_low.tolist(), self.conf_high.tolist()))

    def columns(self, level: float, *, tested: bool = True) -> list[Column]:
        normal = not np.isfinite(self.df).any()
        test = [
            Column("z" if normal else "t", self.statistic, "fixed", spare=True),
            Column("p", self.p_value, "p"),
        ]
        return [
            Column("estimate", self.estimate, "precise"),
            Column("std error", self.std_error),
            Column(f"{formats.level(level)} interval", self.bounds, "interval"),
            *([] if normal else [Column("df", self.df, "df")]),
            *(test if tested else []),
        ]


def infer(
    estimate: Array,
    std_error: Array,
    df: Array,
    level: float,
    null: Array | float = 0.0,
    alternative: str = "two-sided",
) -> Inferred:
    statistic = ratio(estimate - null, std_error)
    margin = std_error * t_critical(level if alternative == "two-sided" else 2 * level - 1, df)
    low = estimate - (np.inf if alternative == "less" else margin)
    high = estimate + (np.inf if alternative == "greater" else margin)
    return Inferred(
        estimate, std_error, df, statistic, t_p_value(statistic, df, alternative), low, high
    )


@dataclass(frozen=True)
class JointTest:
    statistic: float  # F; where the reference is chi-squared, that over its degrees of freedom
    df: int
    df_denominator: float
    p_value: float

    def __str__(self) -> str:
        if np.isnan(self.statistic):
            return "not available"
        if np.isinf(self.df_denominator):
            size = f"chi-squared({self.df}) = {formats.number(self.statistic * self.df)}"
        else:
            error_df = formats.degrees(self.df_denominator)
            size = f"F({self.df}, {error_df}) = {formats.number(self.statistic)}"
        return f"{size}, {formats.p_equals(self.p_value)}"


UNTESTABLE = (
    "too few rows, clusters or times inform some of its coefficients for a robust joint "
    "test. Merge rare levels, or test fewer coefficients"
)


def likelihood_ratio(gain: float, df: int) -> JointTest:
    gain = max(gain, 0.0)
    return JointTest(gain / df, df, np.inf, f_p_value(gain / df, df, np.inf))


def untestable(df: int) -> JointTest:
    return JointTest(np.nan, df, np.nan, np.nan)


@dataclass(frozen=True, eq=False)
class Estimates:
    fit: Fit
    covariance: Covariance
    level: float
    _memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @classmethod
    def default(cls, fit: Fit, level: float) -> "Estimates":
        return cls(
            fit,
            covariance_of(fit, choose_se(fit.estimator, fit.design.specification, None, None)),
            level,
        )

    @property
    def library(self) -> Library:
        return self.fit.design.table.library

    @property
    def is_classical(self) -> bool:
        return self.covariance.name == "classical"

    @property
    def tests_by_likelihood(self) -> bool:
        return self.is_classical and not self.fit.traits.has_errors

    def using(self, se: str) -> "Estimates":
        """The same fit with another covariance."""
        if se == self.covariance.name:
            return self
        if se not in self._memo:
            self._memo[se] = Estimates(self.fit, covariance_of(self.fit, se), self.level)
        return self._memo[se]

    def refitted(self, fit: Fit) -> "Estimates":
        """Another fit with the same kind of covariance."""
        kind = self.covariance
        return Estimates(fit, covariance_of(fit, kind.name, kind.lags), self.level)

    @property
    def _by_wald(self) -> Inferred:
        def find() -> Inferred:
            fit, covariance = self.fit, self.covariance
            directions = fit.directions[fit.kept]
            std_error, df = np.full((2, len(fit.coefficients)), np.nan)
            std_error[fit.kept] = np.sqrt(covariance.variances(directions))
            df[fit.kept] = covariance.reference.df(directions)
            return infer(fit.estimates, std_error, df, self.level)

        return self._memo.of("wald", find)

    @property
    def coefficients(self) -> Inferred:
        return self._profiled() if self.profiles else self._by_wald

    def _df(self, directions: Array) -> Array:
        """Where a direction is a coefficient's, so are its degrees of freedom."""
        fit, reference = self.fit, self.covariance.reference
        at_hand = "wald" in self._memo or fit.design.streams or 2 * len(directions) >= fit.rank
        if isinstance(reference, FixedDf) or not at_hand:
            return reference.df(directions)
        cosines = np.abs(unit_rows(directions) @ unit_rows(fit.directions[fit.kept]).T)
        df, new = np.empty(len(directions)), cosines.max(axis=1) < 1 - 1e-14
        if not new.all():
            df[:] = self._by_wald.df[fit.kept][cosines.argmax(axis=1)]
        if new.any():
            df[new] = reference.df(directions[new])
        return df

    @property
    def profiles(self) -> bool:
        """Wald intervals fail under separation, so Firth's fit uses its profile likelihood."""
        return self.is_classical and self.fit.estimator.firth

    def _profiled(self) -> Inferred:
        def find() -> Inferred:
            fit = self.fit
            found = np.full((4, len(fit.coefficients)), np.nan)
            found[:, fit.kept] = np.transpose([profile(fit, k, self.level) for k in fit.kept])
            names = ("conf_low", "conf_high", "statistic", "p_value")
            return replace(self._by_wald, **dict(zip(names, found)))

        return self._memo.of("profile", find)

    def coefficients_by(self, interval: str | None) -> Inferred:
        """With "wald" or "profile" intervals and tests; by default, the model's own."""
        if interval is None:
            return self.coefficients
        if choose("interval", interval, ["wald", "profile"]) == "wald":
            return self._by_wald
        if not self.tests_by_likelihood:
            raise SlopewiseError(
                "Profile intervals trust the likelihood, so they are for sw.logit with "
                "se='classical'. Leave interval out, or use bootstrap()."
            )
        return self._profiled()

    @property
    def overall(self) -> JointTest:
        """That every coefficient but the intercept is zero."""
        if "overall" not in self._memo:
            fit = self.fit
            directions = np.eye(fit.rank)[fit.design.formula.intercept :]
            if self.tests_by_likelihood and fit.df_model:
                null = (
                    fit.estimator.deviance_without(fit, fit.slopes.tolist())
                    if self.profiles
                    else fit.null_deviance
                )
                self._memo["overall"] = likelihood_ratio(null - fit.deviance, fit.df_model)
            else:
                self._memo["overall"] = self.wald(directions, fit.effects)
        return self._memo["overall"]

    def vcov(self) -> Array:
        directions = self.fit.directions.copy()
        directions[self.fit.basis.aliased] = np.nan
        matrix = directions @ self.covariance.matrix @ directions.T
        return (matrix + matrix.T) / 2

    def combinations(
        self, contrasts: Array, null: Array | float = 0.0, alternative: str = "two-sided"
    ) -> Inferred:
        """Inference for each row of `contrasts` times the coefficients."""
        directions = self.fit.basis.directions(contrasts)
        std_error = np.sqrt(self.covariance.variances(directions))
        df = self._df(directions)
        return infer(self.fit.combine(contrasts), std_error, df, self.level, null, alternative)

    def estimable_combinations(self, contrasts: Array) -> Inferred:
        """The same, with NaN wherever the answer would depend on which terms were aliased."""
        found, known = self.combinations(contrasts), self.fit.basis.estimable(contrasts)
        return Inferred(*(np.where(known, values, np.nan) for values in vars(found).values()))

    def wald(self, directions: Array, departure: Array) -> JointTest:
        """Test that `departure`, in orthonormal coordinates, is zero along orthonormal rows."""
        return self.walds([directions], departure)[0]

    def walds(self, sets: Sequence[Array], departure: Array) -> list[JointTest]:
        """Several such tests, which share their passes over the rows."""
        plain = [self._wald_f(directions, departure) for directions in sets]
        testable = [directions for directions, f in zip(sets, plain) if f is not None]
        single, several = ([d for d in testable if (len(d) > 1) == many] for many in (False, True))
        singles = iter(self._df(np.vstack(single)).tolist() if single else [])
        joints = iter(self.covariance.reference.joint(several) if several else [])

        def test(size: int, f: float | None) -> JointTest:
            if f is None:
                return untestable(size)
            factor, df = next(joints) if size > 1 else (1.0, next(singles))
            if df <= 0:
                return untestable(size)
            return JointTest(factor * f, size, df, f_p_value(factor * f, size, df))

        return list(map(test, map(len, sets), plain))

    def _wald_f(self, directions: Array, departure: Array) -> float | None:
        if not len(directions):
            return None
        matrix = directions @ self.covariance.matrix @ directions.T
        if len(matrix) > 20 and not self.fit.exact and (root := whitener(matrix, 1e12)) is not None:
            return float(np.square(directions @ departure @ root).mean())
        variances, axes = np.linalg.eigh(matrix)
        if self.fit.exact:
            variances = np.maximum(variances, 1e-3 * variances[-1])
        elif variances[0] <= 1e-13 * variances[-1]:
            return None
        return float(ratio(np.square(axes.T @ (directions @ departure)), variances).mean())
