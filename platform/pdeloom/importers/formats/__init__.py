"""One reader per layout: it recognises a container and says what its arrays mean."""
