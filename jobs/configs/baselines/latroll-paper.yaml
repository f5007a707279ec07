# LatRoll-32-E2E, as in HRE's Table 1.
extends: hre-kf-paper
name: latroll-paper
model:
  type: latroll
  factor: 16
  processor:
    widths: [64, 128, 256, 256]
    blocks: 2
    depthwise_kernel: 7
    kernels: [3, 3]
    expansion: 2
    gated: false
    attention: true
  coder:
    width: 16
    blocks: 2
    depthwise_kernel: 7
    kernels: [3, 3]
    expansion: 2
    gated: false
    attention: true
# Five stages of 100 epochs.
steps: 300000
stages:
  - {loss: mse, patience: 75, last_only: true, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, last_only: true, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, last_only: true, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, last_only: true, rollout: 8, horizon: 8}
  - {loss: mse, patience: 75, last_only: true, rollout: 16}
