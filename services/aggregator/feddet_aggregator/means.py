"""A round's mean update, from its files: plain, by a robust rule, or by opening a secure sum."""

from collections.abc import Collection
from functools import partial

import numpy as np

from feddet.federation import robust
from feddet.federation.averaging import Update, mean_delta
from feddet.privacy.fixed_point import FixedPoint
from feddet.privacy.secure_sum import unmask
from feddet.runs.history import UpdateRecord
from feddet.tensors.files import TensorFile
from feddet.tensors.flat import Layout, column_blocks
from feddet.tensors.schema import Tensors
from feddet.tensors.update import MASKED, BadUpdate
from feddet_aggregator.secure import read_transcript
from feddet_aggregator.state import RunState


def mean_of(
    state: RunState, number: int, records: Collection[UpdateRecord], weights: Tensors
) -> Tensors:
    """Empty if none of them has any weight."""
    config, schema = state.config, state.manifest.tensors
    if not (records := [record for record in records if record.weight]):
        return {}
    if config.privacy.is_secure:
        return _opened(state, number, records, weights)
    updates = [
        Update(
            record.client,
            record.examples,
            state.coding.delta_in(state.directory.update(number, record.client)),
            completed=record.steps / record.planned_steps,
            weight=record.weight,
        )
        for record in records
    ]
    if config.defence.rule == "none":
        return mean_delta(updates, schema, config.strategy)
    columns = partial(column_blocks, state.directory.spool)
    deltas, trust = [update.delta for update in updates], [update.weight for update in updates]
    return robust.combined(deltas, schema, config.defence, columns, trust)


def _opened(
    state: RunState, number: int, records: Collection[UpdateRecord], weights: Tensors
) -> Tensors:
    schema, transcript = state.manifest.tensors, read_transcript(state.directory, number)
    if not transcript or not transcript.revealed:
        raise BadUpdate("malformed", "its transcript is missing or damaged")
    total = np.zeros(Layout(schema.trained()).size, np.uint32)
    for record in records:
        total += dict(TensorFile(state.directory.update(number, record.client)))[MASKED]
    unmask(total, transcript)
    weight = sum(transcript.weights[record.client] for record in records)
    return FixedPoint(schema, weights, state.config).decode(total, weight)
