# The quick mix with the paper's viscosity, so that 1e-4 and 1e-3 stay unseen for transfer.
extends: lnop-mix-quick
sources:
  ns_vorticity: {coefficients: {viscosity: 1e-5}, validation: 16, long: null}
  shallow_water: {validation: 16, long: null}
  burgers: {validation: 16, long: null}
  reaction_diffusion: {validation: 16, long: null}
