# DilResNet trained on noisy inputs for 500 epochs, as in HRE's Table 1.
extends: dilresnet-unrolled-paper
name: dilresnet-paper
stages:
  - {loss: mse, patience: 75, noise: 1e-4}
