"""What a client's own machine decides, as against what the run decides."""

import shlex
from dataclasses import dataclass, field, replace
from pathlib import Path

from feddet.config.model import Config
from feddet.data.classes import ClassMap
from feddet.data.inbox import inbox_share
from feddet.data.plan import plan_site
from feddet.data.sample import Share
from feddet.errors import FeddetError, suggest
from feddet.federation.build import declarations
from feddet.wire.home import Membership


@dataclass(frozen=True)
class Options:
    aggregator: str | None = None
    data: Path | None = None
    device: str | None = None
    threads: int | None = None
    rename: dict[str, str] = field(default_factory=dict)
    background: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)  # the classes that it labels, if not all
    unlabelled: bool = False  # it has no labels, and makes its own
    forget: bool = False  # the choices of earlier commands

    def over(self, stored: Membership) -> "Options":
        """These choices, with those that an invited site made before where these make none.

        A restart that forgot one would teach some of the site's objects as background.
        """
        if self.forget:
            return replace(self, data=self.data or stored.data)
        is_unlabelled = stored.unlabelled and not (self.rename or self.background or self.labels)
        if (
            is_unlabelled
            and not self.unlabelled
            and self.data
            and self.data.resolve() != (stored.data or self.data).resolve()
        ):
            raise FeddetError(
                f"this site was --unlabelled in {stored.data}: give --unlabelled again for "
                f"{self.data}, or --forget to train on its labels"
            )
        # The latest word on a class replaces any earlier one.
        named = {name.casefold() for name in (*self.rename, *self.background)}
        return Options(
            self.aggregator,
            self.data or stored.data,
            self.device or stored.device,
            self.threads or stored.threads,
            {a: b for a, b in stored.rename.items() if a.casefold() not in named} | self.rename,
            [name for name in stored.background if name.casefold() not in named] + self.background,
            self.labels or stored.labels,
            self.unlabelled or is_unlabelled,
        )

    def described(self) -> str:
        """The choices that bear on its labels, as the options that make them."""
        words = [f"--data={self.data}", *(f"--rename={a}={b}" for a, b in self.rename.items())]
        lists = {"background": self.background, "labels": self.labels}
        words += [f"--{option}={','.join(names)}" for option, names in lists.items() if names]
        return shlex.join(words + ["--unlabelled"] * self.unlabelled)

    def kept_in(self, stored: Membership) -> Membership:
        choices = {
            key: value for key, value in vars(self).items() if key in Membership.model_fields
        }
        data, address = (
            self.data and self.data.expanduser().absolute(),
            self.aggregator or stored.address,
        )
        return stored.model_copy(update=choices | {"data": data, "address": address, "format": 2})

    def own_share(self, config: Config, name: str) -> tuple[Share, list[str]]:
        """An invited site's images under the run's classes, and notes on them."""
        if self.data is None:
            raise FeddetError(f"{name} is an invited site: say where its images are with --data")
        if self.unlabelled:
            own = config.self_labelling.model_copy(update={"clients": [name]})
            for refusal in declarations(
                config.model_copy(update={"self_labelling": own})
            ).refusals():
                raise FeddetError(f"this run takes no --unlabelled site, since {refusal}")
            return inbox_share(self.data, config), []
        for theirs, ours in self.rename.items():
            if ClassMap(config.classes or [], {}).label(ours) is None:
                advice = suggest(ours, config.classes or [])
                raise FeddetError(f"--rename {theirs}={ours}: the run has no such class; {advice}")
        data = config.data.model_copy(update={"rename": config.data.rename | self.rename})
        labels = {name: self.labels} if self.labels else {}
        return plan_site(
            config.model_copy(update={"data": data, "labels": labels}),
            self.data,
            name,
            self.background,
        )
