"""mUnet: a network that steps coarsened fields on their own grid. HRE adds latents to it."""
