# HRE with a hybrid as its processor, and a curriculum for a minute's training.
name: hre-hybrid-quick
data: id-quick
augment: known
model:
  type: hre
  latents: 4
  coder: {blocks: 0}
  processor:
    type: hybrid
    correction: {type: munet, factor: 1, positions: false, processor: {widths: [32], blocks: 3}}
history: 1
steps: 1500
batch_size: 4
relative_noise: 0.02
consistency: 0.05
optimizer: {type: muon, lr: 1.5e-2}
schedule: {end: 0.6}
stages:
  - {share: 0.3}
  - {share: 0.7, rollout: 4, shorten: true, lr_scale: 0.6, schedule: {warmup: 0.02}}
