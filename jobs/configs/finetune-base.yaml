# The pretrained model in the package, fitted to your data (--data) in seconds.
name: finetune-base
init_from: builtin:base
data: ns-1e-3-quick
augment: known
model: {type: in_context}
steps: 200
batch_size: 8
optimizer: {type: muon, lr: 5e-3}
schedule: {end: 0.5}
validate_every: 50
stages:
  - {share: 0.5, loss: relative_change}
  - {share: 0.5, loss: relative_change, rollout: 4, shorten: true, lr_scale: 0.5}
