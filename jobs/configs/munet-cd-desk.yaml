# The baseline of hre-cd-desk: the same processor, steps and data.
extends: hre-cd-desk
name: munet-cd-desk
model: {type: munet, factor: 4, processor: {widths: [32, 64, 96]}}
