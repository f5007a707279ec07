# The network and recipe of hre-id-desk, on cd-desk.
extends: hre-id-desk
name: hre-cd-desk
data: cd-desk
