# LNO-L on one system, as in LNOP's Table 1.
extends: lno-s-paper
name: lno-l-paper
model: {tokens: 256, width: 256, depth: 8}
