"""Bootstraps, permutation tests and simulated sampling, on one engine."""
