# The baseline of hre-id-quick: the same processor, steps and data.
extends: hre-id-quick
name: munet-id-quick
model: {type: munet}
