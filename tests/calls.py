"""One use of each method of a model with the predictors x and g."""

import slopewise as sw

NEW = {"x": [0.0], "g": ["a"]}
CALLS = {
    "tidy": lambda m: m.tidy(),
    "glance": lambda m: m.glance(),
    "augment": lambda m: m.augment(),
    "vcov": lambda m: m.vcov(),
    "odds_ratios": lambda m: m.odds_ratios(),
    "with_se": lambda m: m.with_se("classical", level=0.9),
    "without": lambda m: m.without([0, 1]),
    "with_and_without": lambda m: m.with_and_without("x > 1"),
    "variance_function": lambda m: m.variance_function(),
    "reweighted": lambda m: m.reweighted(),
    "predict": lambda m: m.predict(NEW, interval="mean"),
    "predict individual": lambda m: m.predict(NEW, interval="prediction"),
    "test": lambda m: m.test("g"),
    "anova": lambda m: m.anova(type=3),
    "effects": lambda m: m.effects(),
    "means": lambda m: m.means("g"),
    "bootstrap": lambda m: m.bootstrap(reps=199, seed=1),
    "permutation_test": lambda m: m.permutation_test("each", reps=99, seed=1),
    "inference": lambda m: m.inference(reps=199, seed=1),
    "calibrate": lambda m: m.calibrate(reps=4, seed=1),
    "check": lambda m: m.check(),
    "influence": lambda m: m.influence(),
    "boxcox": lambda m: m.boxcox(),
    "select": lambda m: m.select(reps=3, seed=1),
    "explain": lambda m: m.explain(row=3),
    "compare": lambda m: sw.compare(m, m.with_se("classical")),
}
