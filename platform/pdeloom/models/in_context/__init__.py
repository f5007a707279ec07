"""A lattice that tells the dynamics from its history, and so serves data that it has never seen."""
