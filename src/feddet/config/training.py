"""The settings of a client's training."""

from typing import Annotated, Literal

from pydantic import Field

from feddet.config.section import Count, Fraction, NonNegative, Positive, Section

USUAL_BATCH_SIZE = 16
USUAL_MOSAIC = 0.5
USUAL_IMAGE_SIZE, LARGEST_IMAGE_SIZE = 640, 4096


class AugmentConfig(Section):
    flip: Fraction | None = None
    """The chance of a mirror image. By default 0.5, or 0 if a class is named left or right."""
    colour: Fraction = 0.4
    """The largest relative change of brightness and saturation. Contrast and tint vary less."""
    scale: Annotated[float, Field(ge=0, lt=1)] = 0.4
    """The largest relative change of size. Enlarging crops the image."""
    shift: Fraction = 0.1
    """The largest shift, as a share of the image's side."""
    mosaic: Fraction | None = None
    """The chance that a whole training image is made of parts of four. By default 0.5, or 0 where
    objects fill their images."""
    mosaic_until: Fraction = 0.85
    """The share of the run after which there are no more mosaics."""
    crop: Literal["auto"] | Annotated[int, Field(ge=0, le=4096, multiple_of=32)] = "auto"
    """Train on squares of this side, cut around objects, or on whole images if 0. `auto` crops
    where objects are few and small."""
    crop_until: Fraction = 0.85
    """The share of the run after which images are whole."""

    def mosaic_at(self, progress: float) -> float:
        chance = USUAL_MOSAIC if self.mosaic is None else self.mosaic
        return chance if progress < self.mosaic_until else 0

    def crop_at(self, progress: float) -> int:
        return self.crop if self.crop != "auto" and progress < self.crop_until else 0


class TrainConfig(Section):
    epochs: Count | Literal["auto"] = 1
    """Passes over a client's images in each round. `auto`, the default of a `sync` run with no
    length, is enough for about 300 steps in all."""
    steps: Count | None = None
    """Optimizer steps in each round, in place of `epochs`. Rounds carry on through the epoch."""
    batch_size: Count | None = None
    """Images in each forward pass. By default 16, or more if small under `fedsgd`. Under `sync`,
    what suits each site's device."""
    accumulate: Count | None = None
    """Batches in each optimizer step. By default 1. Under `sync` and `fedsgd`, what suits the
    run's length."""
    image_size: Annotated[int, Field(ge=32, le=LARGEST_IMAGE_SIZE, multiple_of=32)] = (
        USUAL_IMAGE_SIZE
    )
    """The long side of an image, in pixels. The short side follows the image's shape."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """`muon` steps the hidden convolutions, and leaves the rest to AdamW."""
    lr: Positive = 0.002
    """The peak learning rate."""
    backbone_lr_factor: Positive = 1.0
    """The backbone's learning rate, as a multiple of `lr`."""
    warmup: Fraction = 0.05
    """The share of the whole run over which the learning rate rises."""
    final_lr_factor: Fraction = 0.02
    """The learning rate at the end of the run's cosine decay, as a multiple of `lr`."""
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    """That of SGD and Muon, and AdamW's first beta."""
    weight_decay: NonNegative = 0.0005
    """Applied to weights, and not to biases or normalization."""
    clip_norm: Positive | None = 10.0
    """The largest gradient norm, or `null` for no clipping."""
    keep_moments: bool = True
    """Carry each client's optimizer moments from round to round."""
    freeze_batchnorm_from: Literal["auto"] | Count | None = "auto"
    """The round from which BatchNorm keeps to the global statistics, or `null` for never. `auto`
    is 1 under `sync`, and early in a `fedsgd` run whose clients hold different classes."""
    stand_in_confidence: Fraction | None = 0.4
    """The global model's boxes from this confidence stand in for the classes that a site does not
    label. With `null` those classes are only left out of its loss."""
    time_budget_s: Positive | None = None
    """Stop a client's round after this long. Its update is weighted by the steps that it took."""
    save_every_s: Positive = 120
    """How often a client saves its progress within a round."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU where there is one; `cuda` makes a missing GPU an error."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is mixed precision on a GPU, or on a CPU that has bf16 instructions."""
    compile: bool | None = None
    """Use `torch.compile`. By default on a GPU, in a named strategy's run that is long enough to
    repay it."""
    threads: Count | None = None
    """CPU threads for each local client and the evaluator. By default a client has one, so that
    its speed and its result do not depend on the load, and the evaluator takes the free cores."""
    augment: AugmentConfig = AugmentConfig()

    @property
    def passes(self) -> int:
        """Until the census has settled `epochs`, one."""
        return 1 if self.epochs == "auto" else self.epochs

    @property
    def images_per_pass(self) -> int:
        return self.batch_size or USUAL_BATCH_SIZE

    @property
    def images_per_step(self) -> int:
        return self.images_per_pass * (self.accumulate or 1)

    def is_batchnorm_frozen(self, round_number: int) -> bool:
        first = self.freeze_batchnorm_from
        return isinstance(first, int) and round_number >= first
