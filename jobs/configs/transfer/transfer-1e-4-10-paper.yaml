# 500 epochs of 10% of the trajectories.
extends: transfer-1e-4-100-paper
name: transfer-1e-4-10-paper
data_fraction: 0.1
steps: 12500
