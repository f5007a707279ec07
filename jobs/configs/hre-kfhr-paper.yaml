# HRE as published, on Kolmogorov flow at Re 4000.
extends: hre-kf-paper
name: hre-kfhr-paper
data: kfhr-paper
steps: 180000
validate_every: 300
batch_size: 128
