"""From the files' times to evenly spaced trajectories."""
