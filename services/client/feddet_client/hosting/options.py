"""What a client's own machine decides, as against what the run decides."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from feddet.config.model import Config
from feddet.data.inbox import inbox_share
from feddet.data.plan import plan_site
from feddet.data.sample import Share
from feddet.errors import FeddetError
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
        has_labels = bool(self.rename or self.background or self.labels)
        return Options(
            self.aggregator,
            self.data or stored.data,
            self.device or stored.device,
            self.threads or stored.threads,
            stored.rename | self.rename,
            sorted({*stored.background, *self.background}),
            self.labels or stored.labels,
            self.unlabelled or (stored.unlabelled and not has_labels),
        )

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
        data = config.data.model_copy(update={"rename": config.data.rename | self.rename})
        labels = {name: self.labels} if self.labels else {}
        return plan_site(
            config.model_copy(update={"data": data, "labels": labels}),
            self.data,
            name,
            self.background,
        )
