# A model that tells the dynamics from four frames, pretrained on random equations.
name: base-start
data: corpus
# A step on lines costs a fraction of one on planes.
weights:
  {
    line: 12, fine_line: 4, coarse_line: 4, shocks: 3, chaos: 4, line_no_flux: 1.5, line_zero: 2,
    line_pair: 4, line_triple: 1,
    plane: 6, fine_plane: 2, plane_chaos: 2, plane_zero: 1, plane_pair: 2, plane_no_flux: 0.7,
    vorticity: 2.5, eddies: 1, velocity: 0.7, fronts: 1, depth: 0.5, gas: 0.3,
  }
augment: known
model: {type: in_context, source_weights: false}
history: 4
horizon: 8
steps: 7500
# Each step mixes two sources.
batch_size: 16
micro_batches: 2
optimizer: {type: muon, lr: 3e-3}
# Together the stages make one decay.
schedule: {warmup: 0.03, end: 0.35}
stages:
  - {share: 0.75, loss: relative_change, rollout: 3}
  - {share: 0.25, loss: relative_change, rollout: 7, lr_scale: 0.35, schedule: {warmup: 0.02}}
relative_noise: 0.03
keep_promises: false
# Some of these equations do grow without bound.
free_steps: 0
validation_trajectories: 32
---
# builtin:base: that model after a second, longer run, with more planes.
extends: base-start
name: base
init_from: models:/base-start/latest
weights: {line: 8, fine_line: 3, coarse_line: 3, plane_pair: 3, vorticity: 3}
seed: 1
steps: 21000
optimizer: {lr: 2e-3}
---
# For 8 GPUs: twice as wide and deep as `base`, on thirty times the data.
extends: base-start
name: base-8gpu
data: corpus-large
model: {width: 128, depth: 6, pointwise_width: 48}
steps: 200000
batch_size: 1024
workers: 8
device: cuda
optimizer: {lr: 2e-3}
checkpoint_every: 2000
cache_mb: 8192
