# The LNOP paper's Tables 1 and 4: 500 epochs on one system of the mix. `sources` chooses it.
extends: lnop-s-paper
name: finetune-paper
init_from: models:/lnop-s-paper@champion
weights: {ns_vorticity: 1, shallow_water: 0, burgers: 0, reaction_diffusion: 0}
steps: 137500
