"""The arguments of Ultralytics' trainer that have a setting here, for people who know those."""

OUR_NAMES = {
    "amp": "train.precision",
    "batch": "train.batch_size",
    "close_mosaic": "train.augment.mosaic_until",
    "conf": "scoring.confidence",
    "data": "data.path",
    "device": "train.device",
    "epochs": "epochs",
    "fliplr": "train.augment.flip",
    "freeze": "model.freeze",
    "hsv_s": "train.augment.colour",
    "hsv_v": "train.augment.colour",
    "imgsz": "train.image_size",
    "lr0": "train.lr",
    "lrf": "train.final_lr_factor",
    "model": "model.name",
    "nbs": "train.accumulate",
    "optimizer": "train.optimizer",
    "pretrained": "model.weights",
    "translate": "train.augment.shift",
    "warmup_epochs": "train.warmup",
}
