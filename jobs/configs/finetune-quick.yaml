# Fine-tune all of lnop-quick's best model on a viscosity that it has not seen, in about a minute.
# --init-from and --data name another model and other data.
extends: lnop-quick
name: finetune-quick
init_from: models:/lnop-quick@champion
data: ns-1e-3-quick
steps: 500
