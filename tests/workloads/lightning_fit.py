"""Trains on two ranks of each of two nodes, and prints where each ran and what it learnt."""

import lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def training_step(self, batch):
        return self.layer(batch).pow(2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


trainer = lightning.Trainer(
    accelerator="cpu", devices=2, num_nodes=2, max_epochs=1, barebones=True
)
model = Model()
trainer.fit(model, torch.utils.data.DataLoader(torch.randn(32, 2), batch_size=4))
print("result", trainer.global_rank, trainer.node_rank, model.layer.weight.sum().item())
