"""A `Fit` in; a covariance matrix, its degrees of freedom and its label out."""
