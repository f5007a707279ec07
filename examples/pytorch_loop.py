"""Train with plain PyTorch, then score the model: python pytorch_loop.py s3://bucket/data-in-1d"""

import sys

import torch
from torch import nn

import pdeloom

if __name__ == "__main__":
    torch.manual_seed(0)
    data = pdeloom.open_dataset(sys.argv[1])
    windows = data.windows(history=2, steps=1)
    fields = windows[0]["history"].shape[1]
    conv = nn.Conv1d(2 * fields, fields, 5, padding=2, padding_mode="circular")
    model = nn.Sequential(nn.Flatten(1, 2), conv)  # [batch, time, field, x] to [batch, field, x]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    loader = torch.utils.data.DataLoader(windows, batch_size=16, shuffle=True, num_workers=2)
    for _ in range(5):
        for batch in loader:
            loss = nn.functional.mse_loss(model(batch["history"]), batch["target"][:, 0])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    for name, score in pdeloom.evaluate(model, data, history=2)["sources"].items():
        print(f"{name}: {score['verdict']}")
