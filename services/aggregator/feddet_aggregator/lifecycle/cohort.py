"""A cohort: the clients that have agreed keys, and whose terms make up each sum."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load

from feddet.config.model import Config
from feddet.privacy.cohort import neighbours
from feddet.privacy.randomness import Words
from feddet.privacy.secure_sum import are_usable
from feddet.runs.members import Member
from feddet.v1 import federation_pb2 as pb
from feddet.v1.steps_pb2 import Ready, StepAnswer, StepTask
from feddet_aggregator.lifecycle.update_headers import check_hello, check_measures, may_grow
from feddet_aggregator.refusals import invalid


@dataclass
class Cohort:
    attempt: bytes
    ready: Mapping[str, Ready]  # of its members, in name order
    is_masked: bool
    # For each member. They are set once its first step has been planned.
    shares: dict[str, float] = field(default_factory=dict)
    batch_sizes: dict[str, int] = field(default_factory=dict)

    def common_task(self, number: int) -> StepTask:
        """A step that is repeated by other sites, or in other batches, must draw other images.

        Else the difference of its two sums would be the term of whoever was in only one.
        """
        draw = hashlib.sha256(json.dumps([self.batch_sizes, self.shares]).encode()).hexdigest()
        return StepTask(
            attempt=self.attempt, round=number, draw=draw[:16], is_masked=self.is_masked
        )

    def task_for(self, common: StepTask, member: Member) -> pb.AttendResponse:
        response, name = pb.AttendResponse(step=common), member.name
        response.step.public_key = self.ready[name].public_key
        response.step.images = self.batch_sizes.get(name, 0)
        response.step.share = self.shares.get(name, 0)
        for other in self._neighbours[name] if self.is_masked else ():
            response.step.neighbours[other] = self.ready[other].public_key
        return response

    @cached_property
    def _neighbours(self) -> dict[str, set[str]]:
        names = list(self.ready)
        return {name: neighbours(names, place) for place, name in enumerate(names)}


class OpenSum:
    """Each term is added as it arrives, and is kept only for a rule that needs them apart."""

    def __init__(self, words: int, *, keeps_terms: bool = False) -> None:
        self.total = np.zeros(words, np.uint32)
        self.terms: dict[str, Words] = {}
        self._keeps_terms = keeps_terms

    def add(self, name: str, answer: StepAnswer) -> StepAnswer:
        """Returns the answer without its payload."""
        check_measures(answer.train_seconds, answer.losses)
        try:
            ((key, term),) = load(answer.payload).items()
            if (key, term.dtype, term.shape) != ("term", self.total.dtype, self.total.shape):
                raise ValueError
        except (SafetensorError, ValueError, KeyError):
            detail = f"expected safetensors with only a `term` of {len(self.total)} uint32 values"
            raise invalid("malformed", detail) from None
        self.total += term
        if self._keeps_terms:
            self.terms[name] = term
        return StepAnswer(
            train_seconds=answer.train_seconds,
            losses=answer.losses,
            gpu_memory_bytes=answer.gpu_memory_bytes,
        )


def check_ready(client: Member, ready: Ready, config: Config) -> None:
    check_hello(client, pb.Hello(examples=ready.examples), config, class_count=0)
    if not are_usable([ready.public_key]):
        raise invalid("malformed", "expected an X25519 key")
    if ready.usable > ready.examples:
        raise invalid("false_count", "it has more usable images than images")
    if ready.HasField("confident") and not (may_grow(client, config) and 0 <= ready.confident <= 1):
        raise invalid("malformed", "confident is a share, of a client that labels itself")


def weight_of(ready: Ready, config: Config) -> float:
    """What each of its images counts for."""
    return ready.confident * config.self_labelling.weight if ready.HasField("confident") else 1.0
