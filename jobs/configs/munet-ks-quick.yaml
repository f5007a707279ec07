# The baseline of hre-ks-quick: the same processor, steps and data.
extends: hre-ks-quick
name: munet-ks-quick
model: {type: munet}
