"""Settings for the staggered flows, which are stored at 64² and scored at 16²."""

SHARED = ("model.factor=4", "history=1", "augment=known", "relative_noise=0")
_UNET = "processor: {widths: [32], blocks: 3}"
_CORRECTION = f"correction: {{type: munet, factor: 1, positions: false, {_UNET}}}"
_FNO = "type: fno, width: 24, lifting_width: null, projection_width: 32"
# Each on top of hre-hybrid-quick. At 16², one substep is stable for these flows.
PAIRS = {
    "hre-hybrid": ("model.encoder_factor=2", "model.processor.solver.substeps=1"),
    "hybrid": (f"model={{type: hybrid, solver: {{substeps: 1}}, {_CORRECTION}}}",),
    "hre-fno": ("model.encoder_factor=2", f"model.processor={{{_FNO}}}"),
    "fno": (f"model={{{_FNO}}}",),
}
