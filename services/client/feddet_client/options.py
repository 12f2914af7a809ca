"""What a client's own machine decides, as against what the run decides."""

from dataclasses import dataclass, field
from pathlib import Path

from feddet.config.conflicts import conflicts
from feddet.config.model import Config
from feddet.data.inbox import inbox_share
from feddet.data.plan import plan_site
from feddet.data.sample import Share
from feddet.errors import FeddetError


@dataclass(frozen=True)
class Options:
    aggregator: str | None = None
    data: Path | None = None
    device: str | None = None
    threads: int | None = None
    rename: dict[str, str] = field(default_factory=dict)
    labels: list[str] = field(default_factory=list)  # the classes that it labels, if not all
    unlabelled: bool = False  # it has no labels, and makes its own

    def own_share(self, config: Config, name: str) -> tuple[Share, list[str]]:
        """An invited site's images under the run's classes, and notes on them."""
        if self.data is None:
            raise FeddetError(f"{name} is an invited site: say where its images are with --data")
        if self.unlabelled:
            own = config.self_labelling.model_copy(update={"clients": [name]})
            for conflict in conflicts(config.model_copy(update={"self_labelling": own})):
                raise FeddetError(f"this run takes no --unlabelled site, since {conflict}")
            return inbox_share(self.data, config), []
        data = config.data.model_copy(update={"rename": config.data.rename | self.rename})
        labels = {name: self.labels} if self.labels else {}
        return plan_site(
            config.model_copy(update={"data": data, "labels": labels}), self.data, name
        )
