"""A prediction from design_study.py's model, with onnxruntime alone.

pdeloom export models:/heat@champion --out heat.onnx
python onnx_prediction.py heat.onnx
"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
# [batch, time, field, x]
frames = np.sin(np.arange(32, dtype=np.float32) * np.pi / 16)[None, None, None]
diffusivity = np.array([0.693], np.float32)
for _ in range(10):
    (frames,) = session.run(None, {"history": frames, "diffusivity": diffusivity})
print(f"After ten steps, peak {frames.max():.3f}")
