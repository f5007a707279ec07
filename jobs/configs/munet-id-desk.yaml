# The baseline of hre-id-desk: the same processor, steps and data.
extends: hre-id-desk
name: munet-id-desk
model: {type: munet, factor: 4, processor: {widths: [32, 64, 96]}}
