# The baseline of hre-kfhr-desk: the same processor, steps and data.
extends: hre-kfhr-desk
name: munet-kfhr-desk
model: {type: munet, factor: 4, processor: {widths: [32, 64, 96]}}
