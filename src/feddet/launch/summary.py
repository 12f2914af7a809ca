"""The summary and the notes that are printed when a run is set up."""

from collections.abc import Iterable, Iterator

from feddet.config.model import Config
from feddet.data.plan import DataPlan
from feddet.data.sample import Sample
from feddet.federation.build import declarations, dp_sgd, is_streamed, protections
from feddet.federation.step_plan import SiteSize, batch_sizes, steps_in_round
from feddet.machine import cores


def summary_of(plan: DataPlan) -> str:
    sizes = [f"{name} {share.size:,}" for name, share in plan.shares.items()]
    clients = ", ".join(sizes[:6]) + (f" and {len(sizes) - 6} more" if sizes[6:] else "")
    scored = f"{len(plan.validation):,} validation images" if plan.validation else "the sites score"
    return f"training images: {clients or 'none here'}; {scored}"


def method_of(config: Config, plan: DataPlan) -> Iterator[str]:
    train = config.train
    parts = [f"{config.strategy.name}, {config.rounds:,} rounds", f"batch {train.images_per_step}"]
    if private := dp_sgd(config):
        parts[-1] = f"batches of {100 * private.sample_rate:g}% of a site's images"
    elif is_streamed(config):
        parts[-1] = _steps_of(config, plan)
    if config.strategy.mask_absent:
        parts.append("absent classes masked")
    if train.augment.crop not in (0, "auto"):
        parts.append(f"crops of {train.augment.crop} pixels")
    if train.freeze_batchnorm_from and not is_streamed(config):
        parts.append(f"BatchNorm frozen from round {train.freeze_batchnorm_from}")
    yield f"method: {', '.join(parts)}"
    yield from protections(config)
    if (most := declarations(config).most_clients) and (config.partition.clients or 0) > most:
        yield f"note: this secure sum takes at most {most} clients, so each round draws that many"


def _steps_of(config: Config, plan: DataPlan) -> str:
    if len(plan.shares) < config.participation.min_clients:
        return "their steps to be planned once the sites have joined"
    sites = {name: SiteSize(share.size) for name, share in plan.shares.items() if share.size}
    steps = steps_in_round(sites, config)
    images = sum(batch_sizes(sites, steps, config).values())
    epochs = f"{config.epochs:g} epochs, " if config.epochs else ""
    return f"{epochs}{steps * config.rounds:,} steps of {images:,} images"


def idle_cores(config: Config) -> Iterator[str]:
    """Suggest more threads. They are not the default, since the count changes the rounding."""
    clients = config.partition.clients or 0
    if clients and (each := cores() // clients) >= 2 * (config.train.threads or 1):
        yield (
            f"note: without a GPU, `--set train.threads={each}` is faster on a machine that "
            "nothing else is using"
        )


def too_few_queries(queries: int | None, image_sets: Iterable[list[Sample]]) -> Iterator[str]:
    """A note if some images hold more objects than a DETR with so many queries can find."""
    counts = [len(sample.annotations.labels) for samples in image_sets for sample in samples]
    if queries and (crowded := [count for count in counts if count > queries]):
        yield (
            f"this model has {queries:,} queries, so it can never find more objects than that in "
            f"an image, but {len(crowded):,} of the {len(counts):,} images hold more (up to "
            f"{max(crowded):,}): use a YOLO, such as model.name=yolov8n, or cut the images into "
            "tiles"
        )
