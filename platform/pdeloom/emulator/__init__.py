"""A model with its normalisation and rollout, saved as one self-contained folder."""
