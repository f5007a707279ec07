# A small lattice over a mesh or a set of points, which --data names.
extends: [parts/small-lattice, parts/unrolling]
name: mesh-quick
augment: none
# What drives a mesh from its boundary often shows only over several frames.
model: {frames: 4}
