"""One `YOLO.train` on pooled images, which neither validates nor saves."""

import shutil
import sys
from pathlib import Path

import matplotlib
import torch
from assignment import folder, job, stamp
from ultralytics import YOLO
from ultralytics.utils import USER_CONFIG_DIR, YAML


def epoch_ended(trainer):
    if job.device == "cuda":
        torch.cuda.synchronize()
    stamp(images=len(trainer.train_loader.dataset))
    if trainer.epoch + 1 == trainer.epochs:
        sys.exit()


if __name__ == "__main__":
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copy(font, USER_CONFIG_DIR / "Arial.ttf")  # or it would download one
    YAML.save(data := folder / "data.yaml", job.data)
    model = YOLO(f"{job.model}.yaml")
    model.add_callback("on_train_start", lambda trainer: setattr(trainer.ema, "enabled", False))
    model.add_callback("on_train_epoch_end", epoch_ended)
    model.train(data=str(data), device=job.device, project=str(folder), **job.train)
