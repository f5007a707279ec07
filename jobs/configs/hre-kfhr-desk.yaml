# The network and recipe of hre-id-desk, on kfhr-desk.
extends: hre-id-desk
name: hre-kfhr-desk
data: kfhr-desk
