# LNOP-S with tokens of another width, for the scaling study.
extends: lnop-s-paper
name: lnop-width-64-paper
model: {width: 64}
