# lnop-quick for about half an hour of one core, as the parent in the transfer benchmark.
extends: lnop-quick
name: lnop-trial
data: lnop-mix-trial
steps: 14000
optimizer: {lr: 4e-3}
