# LatRoll-32-FAE, as in HRE's Table 1.
extends: latroll-paper
name: latroll-frozen-paper
steps: 360000
stages:
  - {loss: mse, objective: reconstruction, freeze: processor}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 1, horizon: 1}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 2, horizon: 2}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 4, horizon: 4}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 8, horizon: 8}
  - {loss: mse, patience: 75, last_only: true, train: processor, rollout: 16}
