# The network and recipe of hre-id-quick, on Kolmogorov flow.
extends: hre-id-quick
name: hre-kf-quick
data: kf-quick
