# The data's own solver on their grid, corrected by a small U-Net.
name: hybrid-quick
data: ns-1e-4-quick
augment: known
model:
  type: hybrid
  correction: {type: munet, factor: 1, positions: false, processor: {widths: [16, 32]}}
steps: 2000
batch_size: 8
relative_noise: 0.005
optimizer: {type: muon, lr: 1e-2}
