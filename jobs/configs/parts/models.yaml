# The lattice at a size for two cores.
name: parts/small-lattice
model: {type: lattice, width: 48, depth: 3, mlp_ratio: 1, pointwise_width: 16}
---
# mUnet at a size for a workstation.
name: parts/desk-munet
model: {type: munet, factor: 4, processor: {widths: [32, 64, 96]}}
