# A small Transolver.
extends: fno-quick
name: transolver-quick
model: {type: transolver, width: 32, depth: 2, heads: 2, slices: 16, mlp_ratio: 1}
steps: 2000
optimizer: {lr: 2.5e-2}
