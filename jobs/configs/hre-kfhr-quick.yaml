# The network and recipe of hre-id-quick, on Kolmogorov flow at Re 4000.
extends: hre-id-quick
name: hre-kfhr-quick
data: kfhr-quick
