# 500 epochs of 50% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-50-paper
data_fraction: 0.5
steps: 62500
