"""Which images each client trains on, and which the run is scored on.

Every process works this out for itself, so it depends on nothing but the config and the data.
"""

import hashlib
import shlex
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from feddet.config.model import Config
from feddet.data.cache import writing_to_cache
from feddet.data.classes import renamed
from feddet.data.dataset import Dataset
from feddet.data.holdout import for_scoring
from feddet.data.inbox import inbox_share
from feddet.data.matching import KIND_FOLDERS
from feddet.data.partition import client_names
from feddet.data.pixel_range import PixelRange
from feddet.data.planner import Planner
from feddet.data.problems import listed
from feddet.data.reading import read_trainable
from feddet.data.sample import Sample, Share
from feddet.data.scenes import generate
from feddet.data.splits import canonical
from feddet.data.tree import is_hidden, last_change
from feddet.errors import FeddetError, suggest

CENTRAL_FOLDER = "validation"
POOLED_CLIENT = "pooled"


@dataclass(frozen=True)
class DataPlan:
    classes: list[str]
    shares: dict[str, Share]  # one for each client on this machine
    validation: list[Sample]  # empty when the sites score
    notes: list[str]  # what was left out or repaired
    roots: list[Path]  # of the data sets

    @property
    def folders(self) -> list[Path]:
        """The folders that hold a user's data, in which nothing may be written."""
        return [*self.roots, *(share.inbox for share in self.shares.values() if share.inbox)]

    @property
    def pixel_range(self) -> PixelRange | None:
        """The range of the images of more than 8 bits, if there are any and they share one."""
        ranges = {s.pixel_range for samples in self.image_sets() for s in samples} - {None}
        return ranges.pop() if len(ranges) == 1 else None

    @property
    def examples(self) -> list[Sample]:
        """Images of the run's kind that are on this machine."""
        return self.validation or [sample for own in self.shares.values() for sample in own.train]

    def image_sets(self) -> list[list[Sample]]:
        shares = self.shares.values()
        return [self.validation, *(s.train for s in shares), *(s.holdout for s in shares)]

    def sha256(self) -> str:
        """A hash of the images' names and labels, and of which client has which."""
        digest = hashlib.sha256()
        for samples in self.image_sets():
            digest.update(len(samples).to_bytes(8))
            for sample in samples:
                digest.update(sample.image.name.encode(errors="surrogateescape"))
                digest.update(sample.annotations.boxes_xyxy.astype("<f4").tobytes())
                digest.update(sample.annotations.labels.tobytes())
        return digest.hexdigest()


def plan_data(config: Config) -> DataPlan:
    if config.partition.pooled_from or config.partition.only:
        return _plan_baseline(config)
    local = config.partition.clients != 0
    by_sites = config.scoring.by == "sites"
    if not local and not config.classes:
        raise FeddetError("with partition.clients 0 there is no data to name classes; set classes")
    path = _path(config) if local or not by_sites else None
    if local and not path:
        raise FeddetError("there is no data to train on; give --data PATH, or set data.path")

    central_path = config.data.validation
    sites: dict[str, Dataset] = {}
    inboxes: dict[str, Share] = {}
    whole = None
    if path and config.partition.scheme == "folders":
        folders, central_folder = _site_folders(path)
        central_path = central_path or central_folder
        for folder, name in zip(folders, client_names(f.name for f in folders), strict=True):
            if name in config.self_labelling.clients and local:
                inboxes[folder.name] = inbox_share(folder, config)
            elif local:
                sites[folder.name] = read_trainable(folder)
        central_path = None if by_sites else central_path
    elif path and (local or not central_path):
        whole = read_trainable(path)
    central = read_trainable(central_path) if central_path and (local or not by_sites) else None
    if config.scoring.by == "evaluator" and not (central or whole):
        raise FeddetError(
            "scoring.by is evaluator, but there is no central validation set; set data.validation, "
            "or set scoring.by to sites"
        )

    datasets = [dataset for dataset in (whole, *sites.values(), central) if dataset]
    if inboxes and not datasets:
        raise FeddetError(f"nothing in {path} has labels to score on; set data.validation")
    planner = Planner(config, _classes(config, datasets), datasets)
    validation = planner.samples(central, for_scoring(central, config.data)) if central else []
    shares: dict[str, Share] = {}
    if whole:
        shares, validation = planner.one_dataset(whole, validation)
    elif sites or inboxes:
        shares = planner.folders(sites, inboxes, validation)
    if unknown := sorted(config.labels.keys() - shares.keys()):
        raise FeddetError(
            f"labels: there is no local client {unknown[0]}; {suggest(unknown[0], shares)}. "
            "An invited site gives its own to `feddet join --labels`"
        )
    _check_self_labelling(config, shares)
    shares = {name: planner.labelled(name, share) for name, share in shares.items()}
    planner.note_unlearnable(list(shares.values()), validation)
    roots = [dataset.root.resolve() for dataset in datasets]
    return DataPlan(planner.classes, shares, [] if by_sites else validation, planner.notes, roots)


def plan_again(config: Config, sha256: str) -> DataPlan:
    """The plan of a run that has been set up, from data that must still be the same."""
    plan = plan_data(config)
    if plan.sha256() != sha256:
        raise FeddetError(
            f"the images or labels in {', '.join(map(str, plan.roots))} differ from those that the "
            f"run was set up with{last_change(plan.roots)}. Restore them, or train on them as they "
            "are in another --out, with `--set model.weights=RUN` to start from this run's model"
        )
    return plan


def plan_site(
    config: Config, path: Path, name: str, background: Collection[str] = ()
) -> tuple[Share, list[str]]:
    """An invited site's share of its own data, under the run's resolved config, with notes.

    `background` names the classes in its data that it agrees to train as background.
    """
    assert config.classes
    dataset = read_trainable(path)
    planner = Planner(config, config.classes, [dataset])
    agreed = {each.casefold() for each in background}
    present = renamed((box.name for r in dataset.records for box in r.boxes if not box.ignored), {})
    unmatched = [each for each in present if planner.class_map.label(each) is None]
    if refused := [each for each in unmatched if each.casefold() not in agreed]:
        raise FeddetError(
            f"{dataset.root} has boxes of {listed(refused)}, which match none of the run's classes "
            f"({listed(config.classes)}). Match them with --rename THEIRS=OURS, or have the model "
            f"learn to ignore them with --background {shlex.quote(','.join(refused))}"
        )
    share = planner.site(dataset, name, scores=config.scoring.by == "sites", grows=True)
    share = planner.labelled(name, share)
    planner.note_unlearnable([share], [])
    return share, planner.notes


def _check_self_labelling(config: Config, shares: dict[str, Share]) -> None:
    names = set(config.self_labelling.clients)
    if unknown := sorted(names - shares.keys()):
        raise FeddetError(
            f"self_labelling.clients: there is no local client {unknown[0]}; "
            f"{suggest(unknown[0], shares)}. An invited site uses `feddet join --unlabelled`"
        )
    if both := names & config.labels.keys():
        raise FeddetError(f"{min(both)} is in both labels and self_labelling.clients; keep one")
    if names and names == shares.keys() and config.model.weights == "none":
        raise FeddetError(
            "no client has labels, and random weights can make none; set model.weights, or take a "
            "client out of self_labelling.clients"
        )


def _plan_baseline(config: Config) -> DataPlan:
    """One client, with the images of all a federation's clients or of one of them.

    It gets every client's hold-out in either case, so it is scored on the federation's images.
    """
    clients, only = config.partition.pooled_from, config.partition.only
    if not clients:
        raise FeddetError("partition.only names one share of several; set partition.pooled_from")
    if config.partition.clients not in (None, 1):
        raise FeddetError("partition.pooled_from makes one client; set partition.clients to 1")
    divided = config.partition.model_copy(
        update={"clients": clients, "pooled_from": None, "only": None}
    )
    # A baseline uses the labels that a self-labelling client hides. An unlabelled folder has none.
    inboxes = config.self_labelling.clients if divided.scheme == "folders" else []
    labelling = config.self_labelling.model_copy(update={"clients": inboxes})
    plan = plan_data(config.model_copy(update={"partition": divided, "self_labelling": labelling}))
    if only and only not in plan.shares:
        raise FeddetError(f"partition.only: there is no share {only}; {suggest(only, plan.shares)}")
    kept = [plan.shares[only]] if only else plan.shares.values()
    train = [sample for share in kept for sample in share.train]
    scoring = [s for name, s in plan.shares.items() if name not in config.self_labelling.clients]
    holdout = [sample for share in scoring for sample in share.holdout]
    unlabelled = plan.shares[only].unlabelled if only else ()
    return replace(plan, shares={only or POOLED_CLIENT: Share(train, holdout, unlabelled)})


def _path(config: Config) -> Path | None:
    if config.data.path or not config.data.generated_scenes:
        return config.data.path
    with writing_to_cache():
        return generate(config.data.generated_scenes, config.seed)


def _site_folders(path: Path) -> tuple[list[Path], Path | None]:
    """The sites' folders, and the central validation set's."""
    try:
        folders = sorted(f for f in path.expanduser().iterdir() if f.is_dir())
    except OSError as error:
        raise FeddetError(f"{path}: {error.strerror}; give a folder of sites' folders") from error
    central = next((f for f in folders if f.name.casefold() == CENTRAL_FOLDER), None)
    sites = [folder for folder in folders if folder != central and not is_hidden(folder.name)]
    names = [canonical(site.name.casefold()) for site in sites]
    if not sites or any(name == "train" or KIND_FOLDERS.fullmatch(name) for name in names):
        raise FeddetError(
            f"partition.scheme is folders, but {path} does not hold one folder for each site; "
            "choose another scheme, or make the folders with `feddet data split`"
        )
    return sites, central


def _classes(config: Config, datasets: list[Dataset]) -> list[str]:
    known = renamed((name for data in datasets for name in data.classes), config.data.rename)
    if not config.classes:
        if not known:
            raise FeddetError(f"{datasets[0].root} has no boxes; label some objects")
        return known
    folded = {name.casefold() for name in known}
    for name in config.classes if config.partition.clients != 0 else ():
        if name.casefold() not in folded:
            raise FeddetError(f"classes: the data has no class {name}; {suggest(name, known)}")
    return list(config.classes)
