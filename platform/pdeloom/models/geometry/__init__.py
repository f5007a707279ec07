"""Between a grid or a mesh and a regular lattice of slots, on which the networks work."""
