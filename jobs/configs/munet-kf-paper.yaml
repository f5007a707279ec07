# mUnet and its recipe as published, on Kolmogorov flow at 32².
name: munet-kf-paper
data: kf-paper
model:
  type: munet
  factor: 16
  processor:
    widths: [64, 128, 256, 256]
    blocks: 2
    depthwise_kernel: 7
    kernels: [3, 3]
    expansion: 2
    gated: false
    attention: true
history: 1
horizon: 64
# Five stages of 100 epochs, with a validation after each epoch.
steps: 150000
validate_every: 300
batch_size: 128
seed: 42
relative_noise: 0
consistency: 0
keep_promises: false
free_steps: 0
optimizer: {type: adamw, lr: 1e-4, betas: [0.9, 0.999], weight_decay: 0.01, clip: 0}
schedule: {shape: cosine, warmup: 0, end: 0.01}
stages:
  - {loss: mse, patience: 75, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, rollout: 8, horizon: 8, activation_checkpointing: true}
  - {loss: mse, patience: 75, rollout: 16, activation_checkpointing: true}
