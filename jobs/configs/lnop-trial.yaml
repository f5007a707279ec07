# lnop-quick for twice the steps, as the parent in the transfer benchmark.
extends: lnop-quick
name: lnop-trial
data: lnop-mix-trial
steps: 6000
