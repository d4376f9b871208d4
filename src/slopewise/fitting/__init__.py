"""A design in, a `Fit` out. The estimators are siblings behind one protocol."""
