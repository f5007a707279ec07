# A small lattice over a mesh or a set of points, which --data names.
extends: lnop-quick
name: mesh-quick
data: null
augment: none
