# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-128-paper
model: {tokens: 128}
