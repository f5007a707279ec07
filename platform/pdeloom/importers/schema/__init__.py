"""A file's grid, fields and inputs, from its contents and the flags."""
