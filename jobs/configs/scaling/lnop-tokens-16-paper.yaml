# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-16-paper
model: {tokens: 16}
