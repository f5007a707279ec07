# A small LatRoll, with the layers and curriculum of hre-id-quick, trained end to end.
extends: parts/curriculum-2d
name: latroll-quick
data: id-quick
model: {type: latroll}
stages:
  - {loss: mse, share: 3, rollout: 1, horizon: 1}
  - {loss: mse, share: 2, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, share: 2, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, share: 2, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, share: 1, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
---
# latroll-quick with its autoencoder trained first, and then frozen.
extends: latroll-quick
name: latroll-frozen-quick
stages:
  - {loss: mse, share: 5, objective: reconstruction, freeze: processor, schedule: {}}
  - {loss: mse, share: 3, train: processor, rollout: 1, horizon: 1}
  - {loss: mse, share: 2, train: processor, rollout: 2, horizon: 2, shorten: true, lr_scale: 0.85}
  - {loss: mse, share: 2, train: processor, rollout: 4, horizon: 4, shorten: true, lr_scale: 0.65}
  - {loss: mse, share: 2, train: processor, rollout: 8, horizon: 8, shorten: true, lr_scale: 0.45}
  - {loss: mse, share: 1, train: processor, rollout: 16, shorten: true, lr_scale: 0.25, schedule: {}}
---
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
---
# LatRoll-32-FAE, as in HRE's Table 1.
extends: latroll-paper
name: latroll-frozen-paper
steps: 360000
stages:
  - {loss: mse, objective: reconstruction, freeze: processor}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 8, horizon: 8}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 16}
