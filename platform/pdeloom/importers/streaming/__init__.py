"""Reading trajectories in blocks of bounded size."""
