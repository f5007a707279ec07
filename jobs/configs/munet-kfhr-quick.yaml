# The baseline of hre-kfhr-quick: the same processor, steps and data.
extends: hre-kfhr-quick
name: munet-kfhr-quick
model: {type: munet}
