"""What a client may claim, in its hello and in an update's header."""

from collections.abc import Mapping

from feddet.config.model import Config
from feddet.federation.build import declarations
from feddet.federation.schedule import steps_per_round
from feddet.federation.stage import Trait
from feddet.runs.history import UpdateRecord
from feddet.runs.members import Member
from feddet.v1 import federation_pb2 as pb
from feddet_aggregator.refusals import invalid

MAX_LOSSES = 16
_LARGEST = 1e100  # so that a round's sum of them is finite too
_MAX_LOSS_NAME = 40


def may_grow(client: Member, config: Config) -> bool:
    """Whether its image count is its own to declare."""
    return not client.local or client.name in config.self_labelling.clients


def check_hello(client: Member, hello: pb.Hello, config: Config, class_count: int) -> None:
    if not 0 < hello.examples <= (most := config.participation.max_examples):
        raise invalid("false_count", f"a client needs 1 to {most} images, not {hello.examples}")
    if len(hello.class_boxes) not in (0, class_count):
        raise invalid("malformed", "class_boxes must have one count for each class")
    if not may_grow(client, config) and hello.examples != client.examples:
        raise invalid(
            "false_count",
            f"{client.name} finds {hello.examples} images, but the run was set up with "
            f"{client.examples}: give it the same data",
        )


def check_header(client: Member, header: pb.UpdateHeader, config: Config) -> None:
    if not header.examples:
        raise invalid("no_examples", "an update needs at least one example")
    if header.HasField("confident"):
        _check_self_labelled(client, header, config)
    else:
        _check_counts(client, header, config)
    check_measures(header.train_seconds, header.losses)


def check_measures(train_seconds: float, losses: Mapping[str, float]) -> None:
    if not all(abs(value) < _LARGEST for value in [train_seconds, *losses.values()]):
        raise invalid("not_finite", "a loss or the time is NaN or infinite")
    names_fit = all(n.isidentifier() and len(n) <= _MAX_LOSS_NAME for n in losses)
    if train_seconds < 0 or len(losses) > MAX_LOSSES or not names_fit:
        raise invalid("malformed", f"up to {MAX_LOSSES} losses, with short plain names")


def record_of(client: Member, header: pb.UpdateHeader, norm: float, config: Config) -> UpdateRecord:
    record = UpdateRecord(
        round=header.round,
        client=client.name,
        sha256=header.sha256,
        examples=header.examples,
        steps=header.steps,
        planned_steps=steps_per_round(client.examples, config.train),
        train_seconds=header.train_seconds,
        losses=dict(sorted(header.losses.items())),
        norm=norm,
    )
    if header.HasField("confident"):
        record.confident, record.planned_steps = header.confident, header.steps
        record.weight = header.confident * config.self_labelling.weight
    return record


def _check_counts(client: Member, header: pb.UpdateHeader, config: Config) -> None:
    if header.examples != client.examples:
        detail = f"it claims {header.examples} examples, but {client.name} has {client.examples}"
        raise invalid("false_count", detail)
    planned = steps_per_round(client.examples, config.train)
    fewest = 1 if config.train.time_budget_s else planned
    if not fewest <= header.steps <= planned:
        raise invalid("false_count", f"it claims {header.steps} steps of {planned} planned")


def _check_self_labelled(client: Member, header: pb.UpdateHeader, config: Config) -> None:
    if not may_grow(client, config):
        raise invalid("false_count", f"{client.name} is not among self_labelling.clients")
    if header.examples > (most := config.participation.max_examples):
        raise invalid("false_count", f"a client needs 1 to {most} images, not {header.examples}")
    is_withheld = not declarations(config).allows(Trait.LOSSES)
    if not 0 <= header.confident <= bool(header.steps) or is_withheld:
        raise invalid("malformed", "confident is a share, 0 with no steps, and unset under privacy")
