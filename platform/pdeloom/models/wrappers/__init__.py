"""Models that hold another: on a coarser grid, with latents, or after a numerical solver."""
