"""The emulator of "Hybrid Latent Representations for PDE Emulation": coarsened fields, stepped
together with latent fields that hold what coarsening lost."""
