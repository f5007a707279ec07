"""Ray: connecting or starting it, and fanning work out over it."""
