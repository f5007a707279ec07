# A small SineNet of two waves.
extends: fno-quick
name: sinenet-quick
model: {type: sinenet, width: 12, waves: 2, levels: 3, growth: 1.5}
steps: 2000
