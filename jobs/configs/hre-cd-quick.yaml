# The network and recipe of hre-id-quick, on compressible decaying turbulence.
extends: hre-id-quick
name: hre-cd-quick
data: cd-quick
