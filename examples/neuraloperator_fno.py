"""neuraloperator's FNO, trained as it is. It needs `pip install neuraloperator`.

python examples/neuraloperator_fno.py DATA [STEPS]
"""

import sys

from neuralop.models import FNO

import pdeloom

data, steps = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3000
result = pdeloom.train(
    "lnop-quick",
    data,
    name="neuraloperator-fno",
    # in_channels and out_channels come from the data.
    model={"type": FNO, "n_modes": (12, 12), "hidden_channels": 24},
    history=2,
    steps=steps,
    engine="plain",
)
for name, score in result.sources.items():
    print(f"{name}: nRMSE {score['nrmse']:.3g}, persistence {score['persistence_nrmse']:.3g}")

model = pdeloom.load(result.model, allow_import=FNO)
print(f"{sum(weight.numel() for weight in model.parameters()):,} parameters in {result.model}")
