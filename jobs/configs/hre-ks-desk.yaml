# A wider HRE on Kuramoto-Sivashinsky at 32 coarse points, sized for an hour on a workstation.
extends: hre-ks-quick
name: hre-ks-desk
data: ks-desk
model: {factor: 32, processor: {widths: [64, 96, 128]}}
horizon: 64
steps: 30000
optimizer: {lr: 3e-3}
