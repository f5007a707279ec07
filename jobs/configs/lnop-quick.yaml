# A small lattice on the four-PDE mix at 32², in minutes on two cores. With --data it fits itself
# to that data's fields, dimension and length.
extends: [parts/small-lattice, parts/unrolling]
name: lnop-quick
data: lnop-mix-quick
