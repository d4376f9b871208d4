"""Conditions with their consequences, and the rows that sway a fit."""
