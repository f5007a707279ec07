# mUnet on Kuramoto-Sivashinsky at the published 32 points, with the recipe of the 2D systems.
extends: munet-kf-paper
name: munet-ks-paper
data: ks-paper
model: {factor: 64}
horizon: 16
steps: 1100000
validate_every: 2200
