# The baseline of hre-kf-desk: the same processor, steps and data.
extends: hre-kf-desk
name: munet-kf-desk
model: {type: munet, factor: 4, processor: {widths: [32, 64, 96]}}
