# The data's own solver on their grid, corrected by a small lattice.
name: hybrid-quick
data: ns-1e-4-quick
augment: known
model:
  type: hybrid
  correction: {type: lattice, frames: 3, width: 48, depth: 3, mlp_ratio: 1, pointwise_width: 16}
steps: 3000
batch_size: 8
optimizer: {type: muon, lr: 1e-2}
schedule: {end: 0.35}
stages:
  - {share: 0.7}
  - {share: 0.3, rollout: 3, shorten: true, noise_scale: 0.5, lr_scale: 0.35, schedule: {warmup: 0.02}}
