# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-32-paper
model: {tokens: 32}
