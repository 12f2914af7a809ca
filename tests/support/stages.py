"""The production stages, called as the services call them, with no socket or file."""

from collections import defaultdict
from functools import partial

from feddet.config.loading import validate
from feddet.federation.aggregators.mean import Contribution
from feddet.federation.build import build
from feddet.federation.stage import ClientRound, ServerRound, StageStates
from feddet.privacy.secure_sum import Participant, new_secret
from feddet.tensors.files import TensorFile, to_bytes
from feddet.v1 import privacy_pb2 as pb


def algorithm_of(schema, settings=None):
    return build(validate({"strategy.name": "fedavg"} | (settings or {})), schema)


def check_of(schema, weights, settings=None):
    """From a file's path to its norm."""
    check = algorithm_of(schema, settings).check_against(weights)
    return lambda path: check(TensorFile(path))


def opening(names, threshold, sharing=None):
    """The participants of a secure sum and its transcript, once `sharing` have shared keys."""
    people = {name: Participant(name, new_secret()) for name in names}
    keys = {name: person.keys() for name, person in people.items()}
    task = pb.SecureTask(attempt=b"1", threshold=threshold, keys=keys)
    sealed = {name: people[name].sealed_shares(task) for name in sharing or names}
    return people, pb.SecureTranscript(attempt=b"1", threshold=threshold, keys=keys, sealed=sealed)


def view(known, name, **changes):
    sealed = {sender: own.by_client[name] for sender, own in known.sealed.items()}
    fields = {"attempt": known.attempt, "threshold": known.threshold, "keys": known.keys}
    return pb.SecureTask(
        **fields | {"sealed_shares": sealed, "survivors": known.survivors} | changes
    )


class Simulation:
    def __init__(self, config, schema, weights, examples):
        self.algorithm, self.weights, self.examples = build(config, schema), weights, examples
        self.state, self.states, self.payloads = StageStates(), defaultdict(StageStates), {}
        self.number, self.rounds = 0, config.rounds
        self.shares = self.algorithm.aggregator.shares({c: (n, 1) for c, n in examples.items()})
        self.people = self.transcript = None
        if config.privacy.is_secure:  # one agreement on keys serves all the rounds of a test
            self.people, self.transcript = opening(examples, len(examples))
            self.transcript.weights.update(self.shares)
            self.transcript.survivors.extend(examples)
            for name, person in self.people.items():
                shares = person.revealed_shares(view(self.transcript, name))
                self.transcript.revealed[name].CopyFrom(shares)

    def round(self, trainers):
        algorithm, self.number = self.algorithm, self.number + 1
        broadcast, own = algorithm.strategy.broadcast(
            self.payloads, self.shares, self.state.strategy
        )
        sent = {name: broadcast.for_client(name) for name in trainers}
        for name, trainer in trainers.items():
            payload, self.states[name] = algorithm.client_round(
                trainer, sent[name], self.states[name], self._client_round(name)
            )
            self.payloads[name] = payload.items()
        contributions = [
            Contribution(c, self.examples[c], self.payloads[c], trainers[c].completed)
            for c in trainers
        ]
        now = ServerRound(self.number, self.rounds, self.weights, self.transcript)
        state = StageStates(**vars(self.state) | {"strategy": own})
        check = algorithm.check_against(self.weights)
        self.weights, _, self.state = algorithm.server_round(contributions, state, now, check)

    def _client_round(self, name):
        if not self.people:
            return ClientRound(self.weights)
        grid = to_bytes(self.state.aggregator) if self.state.aggregator else b""
        task = view(self.transcript, name, weight=self.shares[name], grid=grid)
        return ClientRound(self.weights, task, partial(self.people[name].mask, task))
