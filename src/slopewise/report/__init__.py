"""Results as sentences and as one document."""
