"""Trains a PyTorch model on a table with a yes-or-no label, then predicts on raw rows.

Usage: train_torch.py OUTPUT ROWS.json [EPOCHS]
"""

import json
import sys
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import skewless


class Model(nn.Module):
    """An embedding for each feature of ids. Every feature is a single value."""

    def __init__(self, output: skewless.Output) -> None:
        super().__init__()
        ids = [name for name in output.features if output.manifest.feature(name).cardinality]
        self.numbers = [name for name in output.features if name not in ids]
        self.tables = nn.ModuleDict({n: nn.Embedding(output.cardinality(n), 4) for n in ids})
        width = 4 * len(ids) + len(self.numbers)
        self.layers = nn.Sequential(nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, features: dict[str, torch.Tensor]) -> torch.Tensor:
        parts = [table(features[name]) for name, table in self.tables.items()]
        parts += [features[name].float()[:, None] for name in self.numbers]
        return self.layers(torch.cat(parts, 1))[:, 0]


def main(path: str, rows: str, epochs: str = "10") -> None:
    torch.manual_seed(0)
    output = skewless.load(path)
    model = Model(output)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    batches = output.batches("train", batch_size=256, seed=0)
    train = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
    for _ in range(int(epochs)):
        for features, label in train:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(
                model(features), label.float()
            ).backward()
            optimizer.step()

    torch.set_grad_enabled(False)
    held_out = DataLoader(output.batches("eval"), batch_size=None)
    right = sum(((model(features) > 0) == label).sum().item() for features, label in held_out)
    print(f"eval accuracy: {right / output.splits['eval']:.3f}")

    # This loads TensorFlow, which must come after the optimizer: see docs/training.md.
    output.export(None, f"{path}-features/1", overwrite=True)
    arrays = skewless.load_export(f"{path}-features/1").predict(json.loads(Path(rows).read_text()))
    chances = model({name: torch.tensor(array) for name, array in arrays.items()}).sigmoid()
    print("chances:", chances.numpy().round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
