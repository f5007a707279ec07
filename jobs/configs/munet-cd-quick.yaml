# The baseline of hre-cd-quick: the same processor, steps and data.
extends: hre-cd-quick
name: munet-cd-quick
model: {type: munet}
