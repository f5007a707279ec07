# A small lattice on the four-PDE mix at 32², in minutes on two cores. With --data it fits itself
# to that data's fields, dimension and length.
name: lnop-quick
data: lnop-mix-quick
augment: known
model: {type: lattice, width: 48, depth: 3, mlp_ratio: 1, pointwise_width: 16}
steps: 3000
batch_size: 8
optimizer: {type: muon, lr: 1e-2}
# Together the stages make one decay.
schedule: {end: 0.35}
stages:
  - {share: 0.7}
  # An unrolled stage teaches the model to read its own predictions, with less noise for accuracy.
  - share: 0.3
    rollout: 3
    shorten: true
    noise_scale: 0.5
    lr_scale: 0.35
    schedule: {warmup: 0.02}
