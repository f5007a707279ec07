# LNOP-S with another number of tokens, for the scaling study.
extends: lnop-s-paper
name: lnop-tokens-256-paper
model: {tokens: 256}
