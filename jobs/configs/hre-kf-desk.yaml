# The network and recipe of hre-id-desk, on kf-desk.
extends: hre-id-desk
name: hre-kf-desk
data: kf-desk
