"""Choosing a transform or a set of terms."""
