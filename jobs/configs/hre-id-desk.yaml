# HRE on decaying turbulence, from 128² to 32², sized for an hour on a workstation.
extends: hre-ks-quick
name: hre-id-desk
data: id-desk
model: {factor: 4, processor: {widths: [32, 64, 96]}}
horizon: 32
steps: 10000
batch_size: 8
optimizer: {lr: 4e-3}
