"""Fits as charts. A large table is shown by a fixed sample, plus its most extreme rows."""
