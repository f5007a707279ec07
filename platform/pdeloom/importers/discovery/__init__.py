"""Finding the files, and checking that they are one source."""
