# A small LNO on the four-PDE mix at 32², in minutes on two cores. With --data it fits itself
# to that data's fields, dimension and length.
name: lnop-quick
data: lnop-mix-quick
model: {type: lno, width: 64, depth: 3, heads: 4, pointwise_width: 16}
steps: 2000
batch_size: 16
optimizer: {type: muon, lr: 6e-3}
stages:
  - {share: 0.9}
  # A short unrolled stage teaches the model to read its own predictions.
  - {share: 0.1, rollout: 3, shorten: true, lr_scale: 0.15}
