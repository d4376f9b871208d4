"""Terms and a table as a design: levels, transform state, kept rows and the fold over them."""
