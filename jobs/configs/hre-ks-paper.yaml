# HRE on Kuramoto-Sivashinsky, from the published 2048 points to 32, with the 2D systems' recipe.
extends: hre-cd-paper
name: hre-ks-paper
data: ks-paper
model: {factor: 64}
horizon: 16
steps: 2200000
validate_every: 4400
