"""What each of two real ranks does under Accelerate, Lightning and Fabric: ``python -m tests.support.trainers FOLDER``.

Each trainer has its default settings. It trains for three epochs, and another takes up its checkpoint.
"""

import json
import os
import sys
from pathlib import Path

import lightning
import numpy as np
import torch
from accelerate import Accelerator

import dynexplore as dx

SAMPLES, BATCH, EPOCHS, SAVED_AT = 44, 8, 3, 8  # The checkpoint is of the second batch of the second epoch.
QUIET = dict.fromkeys(
    ("logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"), False
)


def samples():
    return dx.Samples(dx.from_episodes([{"x": np.arange(SAMPLES, dtype="f4")[:, None]}]), {"x": 0})


class Module(lightning.LightningModule):
    def __init__(self, path=None):
        super().__init__()
        self.layer, self.path, self.seen = torch.nn.Linear(1, 1), path, []

    def training_step(self, batch, _):
        self.seen.append(batch["step"].tolist())
        return self.layer(batch["x"]).mean()

    def on_train_batch_end(self, *_):
        if self.path and len(self.seen) == SAVED_AT:
            self.trainer.save_checkpoint(self.path)

    def predict_step(self, batch, _):
        return batch["step" if "step" in batch else "start"].tolist()

    def predict_dataloader(self):
        return dx.DynamicsWindowDataset(samples().data, "train", 1).loader(BATCH, shuffle=False)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1e-4)


def under_lightning(folder):
    """Its loaders are made before there is a process group."""
    loaders = [samples().loader(BATCH), samples().loader(BATCH), samples().loader(BATCH, shuffle=False)]
    first, second = Module(folder / "lightning.ckpt"), Module()
    for module, loader, checkpoint in zip((first, second), loaders, (None, first.path), strict=False):
        trainer = lightning.Trainer(max_epochs=EPOCHS, accelerator="cpu", devices=2, strategy="ddp", **QUIET)
        trainer.fit(module, loader, ckpt_path=checkpoint)
    predicted = [trainer.predict(second, loaders[2]), trainer.predict(second)]
    return {"unbroken": first.seen, "resumed": second.seen, "predicted": predicted}


def epochs(loader, prepared, save):
    seen = []
    for _ in range(loader.epoch, EPOCHS):
        for batch in prepared:
            seen.append(batch["step"].tolist())
            if len(seen) == SAVED_AT and save:
                save()
    return seen


def under_accelerate(folder):
    runs = {}
    for run in ("unbroken", "resumed"):
        accelerator, loader = Accelerator(cpu=True), samples().loader(BATCH)
        _, prepared = accelerator.prepare(torch.nn.Linear(1, 1), loader)
        assert prepared.device == accelerator.device

        def save(accelerator=accelerator):
            accelerator.save_state(folder / "accelerate")

        if run == "resumed":
            accelerator.load_state(folder / "accelerate")
        runs[run] = epochs(loader, prepared, run == "unbroken" and save)
        accelerator.wait_for_everyone()
    return runs


def under_fabric(folder):
    fabric, runs = lightning.Fabric(accelerator="cpu", devices=2), {}
    fabric.launch()
    for run in ("unbroken", "resumed"):
        loader = samples().loader(BATCH)
        state = {"loader": fabric.setup_dataloaders(loader)}
        prepared = state["loader"]
        if run == "resumed":
            fabric.load(folder / "fabric.ckpt", state)

        def save(state=state):
            fabric.save(folder / "fabric.ckpt", state)

        runs[run] = epochs(loader, prepared, run == "unbroken" and save)
    return runs


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    results = {job.__name__: job(folder) for job in (under_lightning, under_accelerate, under_fabric)}
    (folder / f"rank-{os.environ['RANK']}.json").write_text(json.dumps(results))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
