# 500 epochs of 30% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-30-paper
data_fraction: 0.3
steps: 37500
