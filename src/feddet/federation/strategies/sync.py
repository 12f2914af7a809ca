"""Synchronous training: FedSGD's step, many times in a round. `step_algorithm.py` has that step."""

from feddet.federation.optimizers.spherical import SphericalDescent
from feddet.federation.stage import Trait
from feddet.federation.strategies.fedsgd import FedSGD


class Sync(FedSGD):
    traits = {Trait.STREAMED: "a round is many steps"}
    optimizer = SphericalDescent
    rules_out = {
        Trait.LOCAL_STEPS: "under `sync` no client takes a step of its own",
        Trait.BATCHNORM_STATISTICS: "under `sync` no site's statistics bear on the model",
        Trait.NOISED: "`sync` has no noise",
    }
