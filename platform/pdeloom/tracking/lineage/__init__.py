"""Where a model came from. Its card says it all, so the tracking store may be gone."""
