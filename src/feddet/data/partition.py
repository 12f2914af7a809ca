"""The schemes that divide one data set among clients. They see labels and names, never files."""

import heapq
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from posixpath import dirname
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.random import Generator

from feddet.config.model import PartitionConfig
from feddet.data.grouping import grouped
from feddet.errors import FeddetError

DEFAULT_CLIENTS = 2
_RESERVED_NAMES = ("admin", "evaluator", "validation")

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Item:
    path: str  # relative to the data set
    classes: frozenset[str]  # those of the run's classes that have a box in the image
    group: str | None


class Part(NamedTuple):
    title: str  # to name the client after, such as its classes or its group; may be empty
    members: list[int]  # indices of items


def partition(
    items: list[Item], classes: list[str], config: PartitionConfig, random: Generator
) -> dict[str, list[int]]:
    """The sorted indices of each client's items, by the client's name."""
    if (config.clients or 0) > len(items):
        raise FeddetError(
            f"{config.clients:,} clients cannot share {len(items):,} training images without an "
            "empty partition; lower partition.clients"
        )
    if config.clients == 1:
        parts = [Part("", list(range(len(items))))]
    else:
        parts = _SCHEMES[config.scheme](items, classes, config, random)
    names = client_names(part.title for part in parts)
    for name, part in zip(names, parts, strict=True):
        if not part.members:
            raise FeddetError(
                f"the {config.scheme} partition of client {name} is empty; lower "
                "partition.clients, or choose other classes or another partition.scheme"
            )
    return {name: sorted(part.members) for name, part in zip(names, parts, strict=True)}


def client_names(titles: Iterable[str]) -> list[str]:
    """Distinct names that are safe in a certificate, a path and a metric's label."""
    stems = []
    for title in titles:
        plain = unicodedata.normalize("NFKD", title.casefold()).encode("ascii", "ignore").decode()
        stems.append(re.sub(r"[^a-z0-9._-]+", "-", plain)[:56].strip("._-") or "client")
    counts = Counter([*stems, *_RESERVED_NAMES, "client"])
    taken = {stem for stem in stems if counts[stem] == 1}
    numbers: Counter[str] = Counter()
    names = []
    for stem in stems:
        name = stem
        while counts[stem] > 1 and (name == stem or name in taken):
            numbers[stem] += 1
            name = f"{stem}-{numbers[stem]}"
        taken.add(name)
        names.append(name)
    return names


def random_split(items: Sequence[T], count: int, random: Generator) -> list[list[T]]:
    """Random subsets of about equal size, each in the original order."""
    order = random.permutation(len(items))
    return [[items[index] for index in np.sort(order[first::count])] for first in range(count)]


def pool(sizes: Mapping[str, int], clients: int | None, what: str) -> list[list[str]]:
    """Whole groups in `clients` pools of about equal size; by default, one in each."""
    if clients is None or clients == len(sizes):
        return [[name] for name in sorted(sizes)]
    if clients > len(sizes):
        raise FeddetError(
            f"partition.clients is {clients}, which leaves an empty partition: the data has "
            f"{len(sizes)} {what}. Lower it, or leave it unset for one client each"
        )
    pools: list[list[str]] = [[] for _ in range(clients)]
    smallest = [(0, index) for index in range(clients)]
    for name in sorted(sizes, key=lambda name: (-sizes[name], name)):
        size, index = smallest[0]
        pools[index].append(name)
        heapq.heapreplace(smallest, (size + sizes[name], index))
    return [sorted(names) for names in pools]


def _iid(items: list[Item], _: list[str], config: PartitionConfig, random: Generator) -> list[Part]:
    subsets = random_split(range(len(items)), config.clients or DEFAULT_CLIENTS, random)
    return [Part("", subset) for subset in subsets]


def _class_exclusive(
    items: list[Item], classes: list[str], config: PartitionConfig, random: Generator
) -> list[Part]:
    """An image goes to a client only if it has objects, and all are of that client's classes."""
    clients = config.clients or DEFAULT_CLIENTS
    present = frozenset().union(*(item.classes for item in items))
    used = [name for name in classes if name in present] or classes
    class_sets = [used[first::clients] for first in range(min(clients, len(used)))]
    set_of = {name: index for index, class_set in enumerate(class_sets) for name in class_set}
    members = defaultdict(list)
    for index, item in enumerate(items):
        if len(owners := {set_of[name] for name in item.classes}) == 1:
            members[owners.pop()].append(index)
    parts = []
    for index, class_set in enumerate(class_sets):
        title = "-".join(class_set) if len(class_set) <= 3 else ""
        holders = len(range(index, clients, len(class_sets)))  # Clients may outnumber classes.
        parts += [Part(title, share) for share in random_split(members[index], holders, random)]
    return parts


def _dirichlet(
    items: list[Item], _: list[str], config: PartitionConfig, random: Generator
) -> list[Part]:
    """Label skew (Hsu et al. 2019), with each image counted under the rarest class in it."""
    images = Counter(name for item in items for name in item.classes)
    rarest = [min(item.classes, key=lambda n: (images[n], n), default="") for item in items]
    by_class = grouped(range(len(items)), rarest.__getitem__)
    return _skewed(by_class.values(), config, random)


def _quantity(
    items: list[Item], _: list[str], config: PartitionConfig, random: Generator
) -> list[Part]:
    return _skewed([list(range(len(items)))], config, random)


def _skewed(strata: Iterable[list[int]], config: PartitionConfig, random: Generator) -> list[Part]:
    subsets: list[list[int]] = [[] for _ in range(config.clients or DEFAULT_CLIENTS)]
    for stratum in strata:
        shares = random.dirichlet(np.full(len(subsets), config.alpha))
        cuts = np.rint(np.cumsum(shares)[:-1] * len(stratum)).astype(int)
        for subset, piece in zip(subsets, np.split(random.permutation(stratum), cuts), strict=True):
            subset += piece.tolist()
    # A small alpha leaves clients with nothing, and drawing again might never end.
    for subset in subsets:
        if not subset:
            subset.append(max(subsets, key=len).pop())
    return [Part("", subset) for subset in subsets]


def _group(items: list[Item], _: list[str], config: PartitionConfig, __: Generator) -> list[Part]:
    groups = grouped(range(len(items)), lambda index: _group_of(items[index], config.pattern))
    if len(groups) == 1 or (config.pattern is None and len(groups) == len(items)):
        raise FeddetError(
            "the images do not fall into groups; set partition.pattern to a regular expression "
            f"for the part that names a group in a path such as {items[0].path}"
        )
    pools = pool({name: len(group) for name, group in groups.items()}, config.clients, "groups")
    return [
        Part("" if names[1:] else names[0], [index for name in names for index in groups[name]])
        for names in pools
    ]


def _group_of(item: Item, pattern: str | None) -> str:
    if pattern is None:
        return item.group or dirname(item.path)
    try:
        match = re.search(pattern, item.path)
    except re.error as error:
        raise FeddetError(f"partition.pattern {pattern} is not valid: {error}") from error
    if not match:
        raise FeddetError(f"partition.pattern {pattern} does not match {item.path}")
    return "-".join(filter(None, match.groups())) or match[0]


_SCHEMES: dict[str, Callable[[list[Item], list[str], PartitionConfig, Generator], list[Part]]] = {
    "iid": _iid,
    "class-exclusive": _class_exclusive,
    "dirichlet": _dirichlet,
    "quantity": _quantity,
    "group": _group,
}
