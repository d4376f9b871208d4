"""Intervals, tests, ANOVA, predictions, effects and group comparisons."""
