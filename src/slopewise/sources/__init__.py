"""Tables and files as ordered chunks of typed columns."""
