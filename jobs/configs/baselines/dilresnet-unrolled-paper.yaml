# DilResNet with the unrolled curriculum, as in HRE's Table 1.
extends: munet-kf-paper
name: dilresnet-unrolled-paper
model: {type: dilresnet, factor: 16}
