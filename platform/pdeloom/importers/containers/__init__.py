"""File types, each opened as named arrays that are read on demand."""
