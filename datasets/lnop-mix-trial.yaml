# The quick mix with the paper's viscosity, so that 1e-4 and 1e-3 stay unseen for transfer.
extends: lnop-mix-quick
sources:
  ns_vorticity:
    coefficients: {viscosity: 1e-5}
