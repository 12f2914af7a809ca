"""Makes a run directory, or checks that an existing one is the run that was asked for."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version

from feddet import files
from feddet.config.changes import continued
from feddet.config.model import Config
from feddet.config.unused import unused, without_unused
from feddet.data.cache import CachedImages, require_cache
from feddet.data.plan import DataPlan, plan_again, plan_data
from feddet.errors import FeddetError
from feddet.federation.build import against_default
from feddet.launch.choices import resolve_config
from feddet.launch.credentials import read_authority
from feddet.launch.request import require_outside_data
from feddet.launch.summary import idle_cores, method_of, summary_of, too_few_queries
from feddet.runs import database
from feddet.runs.checkpoints import default_round
from feddet.runs.directory import RunDirectory
from feddet.runs.history import Cost, History
from feddet.runs.manifest import Extension, Manifest
from feddet.runs.members import Member, Members, Role
from feddet.tensors.files import save
from feddet.tensors.schema import Kind
from feddet.wire.certificates import Authority

_RECORDED_VERSIONS = ("feddet", "torch", "ultralytics-opencv-headless", "transformers", "numpy")
_HARMLESS_ENTRIES = {".DS_Store", ".gitkeep", ".gitignore", "lost+found"}


def continue_run(
    requested: Config, run: RunDirectory, say: Callable[[str], None], authority: Authority | None
) -> Manifest:
    """Check that `run` is the run that was asked for, and store any changes that it allows."""
    current = run.read_manifest()
    stored = _before_unused_extension(current, run)
    # A run that has no pixel range may be given one, and then keeps it.
    recorded, asked = stored.config.data.pixel_range, requested.data.pixel_range
    config = continued(
        stored.config.with_pixel_range(recorded or asked),
        requested.with_pixel_range(asked or recorded),
        run.root,
    )
    pixel_range = plan_again(config, stored.data_sha256).pixel_range
    if pixel_range and not recorded:
        config = config.with_pixel_range(pixel_range)
        say(f"note: the run had no data.pixel_range for its deep images, and now has {pixel_range}")
    if authority and authority.certificate != read_authority(run.authority).certificate:
        raise FeddetError(f"{run.root} already has another authority: leave out --authority")
    manifest = stored.model_copy(update={"config": config})
    if config != current.config:
        with run.locked():
            if config.rounds != stored.config.rounds:
                manifest.extensions = [*stored.extensions, _extension(run, stored.config.rounds)]
            run.write_manifest(manifest)
    return manifest


def _before_unused_extension(manifest: Manifest, run: RunDirectory) -> Manifest:
    """An extension can be taken back until a round has been trained under it."""
    with database.connect(run) as connection:
        if (
            not manifest.extensions
            or manifest.extensions[-1].committed < History(connection).committed()
        ):
            return manifest
    *earlier, last = manifest.extensions
    config = manifest.config.with_rounds(last.rounds)
    config = config.model_copy(update={"epochs": config.epochs and round(config.epochs, 9)})
    return manifest.model_copy(update={"config": config, "extensions": earlier})


def _extension(run: RunDirectory, rounds: int) -> Extension:
    with database.connect(run) as connection:
        history = History(connection)
        committed = history.committed()
        kept = {committed, default_round(run, history)} if committed == rounds else set()
    return Extension(rounds=rounds, committed=committed, kept=sorted(kept))


def create_run(
    requested: Config, run: RunDirectory, say: Callable[[str], None], authority: Authority | None
) -> Manifest:
    """Nothing is written to the run directory until the config, data and model have been read."""
    plan = plan_data(requested)
    _require_free(run, plan)
    require_cache()
    config = resolve_config(requested, plan)
    if conflict := against_default(requested):
        say(f"note: the strategy is {config.strategy.name}, since {conflict}")
    for note in [*plan.notes, *sorted(set(unused(config)) - set(unused(requested)))]:
        say(f"note: {note}")
    config = without_unused(config)
    say(summary_of(plan))
    for line in (
        *method_of(config, plan),
        *([] if requested.train.threads else idle_cores(config)),
    ):
        say(line)

    # Importing torch takes seconds, so it waits until the quick checks have passed.
    from feddet.detectors.state import read_state, schema_of
    from feddet.launch.first_model import first_model

    detector = first_model(config, plan)
    schema = schema_of(detector, config.model.freeze)
    origin = {"none": "random weights", "pretrained": "pretrained weights"}
    weights = config.model.weights
    say(f"model: {config.model.name}, from {origin.get(weights, weights)}")
    for note in too_few_queries(detector.queries, plan.image_sets()):
        say(f"note: {note}")
    for samples in plan.image_sets():  # Caching finds any unreadable image before training.
        CachedImages(samples, config.train.image_size)

    run.root.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError):  # Another user may own a mounted volume.
        run.root.chmod(0o700)
    with run.locked():
        if run.manifest_file.exists():
            raise FeddetError(f"another run has just been set up in {run.root}")
        run.checkpoints.mkdir(exist_ok=True)
        save(run.fixed, read_state(detector, schema.shapes(Kind.FIXED)))
        save(run.checkpoint(0), read_state(detector, schema.trained()))
        manifest = Manifest(
            id=secrets.token_hex(6),
            config=config,
            architecture=detector.architecture,
            tensors=schema,
            fixed_sha256=files.sha256_of(run.fixed),
            data_sha256=plan.sha256(),
            versions={package: version(package) for package in _RECORDED_VERSIONS},
        )
        files.write(run.authority, (authority or Authority.create(manifest.id)).pem(), private=True)
        run.database.unlink(missing_ok=True)  # An interrupted set-up may have left one.
        with database.connect(run, create=True) as connection:
            Members(connection).add(_local_members(plan, config))
            History(connection).commit(0, files.sha256_of(run.checkpoint(0)), Cost())
        run.write_manifest(manifest)  # This comes last, since it makes the folder a run.
    return manifest


def _require_free(run: RunDirectory, plan: DataPlan) -> None:
    require_outside_data(run.root, plan.folders)
    if not run.root.exists():
        return
    if run.root.is_file():
        raise FeddetError(f"{run.root} is a file: --out takes a folder")
    entries = {entry.name for entry in run.root.iterdir()} - _HARMLESS_ENTRIES
    was_interrupted = run.lock_file.exists() and not run.admin.exists()
    if entries and not was_interrupted:
        raise FeddetError(f"{run.root} is not empty, and has no run.json: choose another --out")


def _local_members(plan: DataPlan, config: Config) -> list[Member]:
    members = [Member(Role.ADMIN, Role.ADMIN, local=True)]
    members.append(Member(Role.EVALUATOR, Role.EVALUATOR, local=True))
    for name, share in plan.shares.items():
        examples, boxes = share.disclosed(config)
        members.append(Member(name, Role.CLIENT, True, examples=examples, class_boxes=boxes))
    return members
