# 500 epochs of 80% of the trajectories.
extends: transfer-1e-3-100-paper
name: transfer-1e-3-80-paper
data_fraction: 0.8
steps: 100000
