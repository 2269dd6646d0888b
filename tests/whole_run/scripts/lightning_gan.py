"""Lightning, with two optimisers and validation. `training_step` also does slow logging."""

import time

import lightning
import torch
from stopwatch import PLANTED, report, timed


class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization, self.batches = False, 0
        self.generator, self.critic = torch.nn.Linear(4, 8), torch.nn.Linear(8, 1)

    def training_step(self, real):
        fake = self.generator(torch.randn(len(real), 4))
        losses = -self.critic(fake).mean(), self.critic(fake.detach()).mean() - self.critic(real).mean()
        for optimizer, loss in zip(self.optimizers(), losses, strict=True):
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
        with timed("host"):
            time.sleep(0.025 * PLANTED)  # cause
        self.batches += 1

    def validation_step(self, real):
        self.log("score", self.critic(real).mean())

    def configure_optimizers(self):
        return [torch.optim.SGD(part.parameters(), 0.01) for part in (self.generator, self.critic)]


lightning.seed_everything(0)
model, data = Gan(), torch.randn(320, 8)
trainer = lightning.Trainer(max_epochs=2, logger=False, enable_checkpointing=False, enable_progress_bar=False)
with timed("training"):
    trainer.fit(model, torch.utils.data.DataLoader(data, 8, shuffle=True), torch.utils.data.DataLoader(data, 64))
report(model.batches, [weight.detach().numpy() for weight in model.parameters()])
