# LNOP-S with tokens of another width, for the scaling study.
extends: lnop-s-paper
name: lnop-width-192-paper
model: {width: 192}
