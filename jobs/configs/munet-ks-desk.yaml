# The baseline of hre-ks-desk: the same processor, steps and data.
extends: hre-ks-desk
name: munet-ks-desk
model: {type: munet, factor: 32, processor: {widths: [64, 96, 128]}}
