"""Formula text as expressions and terms. Nothing here, or anywhere, runs it as Python."""
