# mUnet as published, on Kolmogorov flow at Re 4000.
extends: munet-kf-paper
name: munet-kfhr-paper
data: kfhr-paper
