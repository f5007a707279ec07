# The baseline of hre-kf-quick: the same processor, steps and data.
extends: hre-kf-quick
name: munet-kf-quick
model: {type: munet}
