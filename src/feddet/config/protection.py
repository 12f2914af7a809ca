"""The settings that protect the model from a site, and a site from everyone else."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from feddet.config.section import Count, Fraction, Positive, RuleName, Section


class DefenceConfig(Section):
    rule: RuleName = "none"
    """How updates combine, so that a few bad ones cannot take over. It ignores image counts."""
    faulty: Count = 1
    """How many bad clients in a round the rule is to withstand."""
    gate: bool = False
    """Have the evaluator try each round, and roll back what does harm. This shows it each
    client's own model, and the aggregator each client's class counts."""
    tolerance: Fraction = 0.1
    """How far below its best so far the gate lets mAP50 fall."""

    def described(self) -> list[str]:
        parts = [f"{self.rule}, for {self.faulty} faulty"] if self.rule != "none" else []
        parts += ["the gate"] if self.gate else []
        return [f"defence: {', and '.join(parts)}"] if parts else []


class PrivacyConfig(Section):
    secure_aggregation: bool | None = None
    """Let the aggregator learn only the sum of the updates. By default under `sync` wherever
    a site is invited, and with `unit: client`."""
    epsilon: Positive | None = None
    """With `delta`, turns differential privacy on: each client's budget for the whole run."""
    delta: Annotated[float, Field(gt=0, lt=1)] | None = None
    """The chance that the bound fails. Keep it well under one over the number of units."""
    unit: Literal["image", "client"] = "image"
    """What differential privacy hides: any one image, or all of one client's."""
    clip_norm: Positive = 1.0
    """The largest norm of one image's gradient, or of one client's update."""
    sample_rate: Annotated[float, Field(ge=1e-4, le=1)] = 0.1
    """Per image: the chance that an image is in a step's batch."""
    noise_multiplier: Annotated[float, Field(ge=0.1, le=1e4)] | None = None
    """The noise's deviation over `clip_norm`. By default, the least that lasts the run."""

    @model_validator(mode="after")
    def _budget_is_whole(self) -> Self:
        is_meant = self.delta or self.noise_multiplier or self.unit == "client"
        if (self.epsilon or is_meant) and not (self.epsilon and self.delta):
            raise ValueError("differential privacy needs both epsilon and delta")
        return self

    @property
    def is_differential(self) -> bool:
        return self.epsilon is not None

    @property
    def is_per_image(self) -> bool:
        return self.is_differential and self.unit == "image"

    @property
    def is_per_client(self) -> bool:
        return self.is_differential and self.unit == "client"

    @property
    def is_secure(self) -> bool:
        return self.is_per_client if self.secure_aggregation is None else self.secure_aggregation

    @property
    def sigma(self) -> float:
        """The noise multiplier, of a run that has been set up."""
        if self.noise_multiplier is None:
            raise ValueError("the run has no noise multiplier")
        return self.noise_multiplier

    def described(self) -> list[str]:
        lines = ["secure aggregation: only the sum of the updates is opened"] * self.is_secure
        if self.is_differential:
            lines.append(
                f"differential privacy per {self.unit}: epsilon {self.epsilon:g}, delta "
                f"{self.delta:g}, noise multiplier {self.sigma:.3g}"
            )
        return lines
