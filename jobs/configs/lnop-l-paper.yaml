# LNOP-L and its recipe, as published.
extends: lnop-s-paper
name: lnop-l-paper
model: {tokens: 256, width: 256, depth: 8}
