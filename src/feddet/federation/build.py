"""From a config to its algorithm. Nothing else asks which strategy, codec or protection is on."""

from collections.abc import Iterator
from typing import Any

from feddet.config.model import Config
from feddet.errors import FeddetError
from feddet.federation import registry
from feddet.federation.aggregators.secure import SecureSum
from feddet.federation.algorithm import Algorithm
from feddet.federation.codecs.base import Codec, Encoder
from feddet.federation.codecs.masks import Masked
from feddet.federation.codecs.noise import Noised
from feddet.federation.refusals import Conflict, Declaration, Declarations
from feddet.federation.selection import NEEDS_OF_SELECTION
from feddet.federation.stage import Stage, Trait
from feddet.federation.step_algorithm import StepAlgorithm
from feddet.federation.validation_gate import ValidationGate
from feddet.privacy.accounting import Accountant
from feddet.privacy.guarantees import NOISE_UNDER_MASKS, PER_CLIENT, PER_IMAGE, DpSgd
from feddet.tensors.schema import Schema

DEFAULT_STRATEGY = "sync"
_HIDDEN_BY_MASKS = Trait.OWN_UPDATE, Trait.LOSSES
_NOTHING_TO_HIDE_IN = {Trait.MAY_BE_EMPTY: "would add nothing to hide the rest in"}


def build(config: Config, schema: Schema) -> Algorithm:
    """The config must be resolved."""
    privacy, declared = config.privacy, declarations(config)
    codec = registry.stage_class(registry.CODECS[config.transfer.preset])(schema)
    strategy = _strategy_class(config)(config, codec)
    aggregator = registry.stage_class(registry.RULES[config.defence.rule])(config, codec)
    optimizer = (strategy.optimizer or _optimizer_class(config))(config, schema)

    encoder: Encoder = codec
    steps = None
    if declared.has(Trait.STREAMED):
        # The steps have codes of their own, and a rule is given them decoded.
        bits, encoder = codec.step_bits, (codec := Codec(schema))
        aggregator = type(aggregator)(config, codec)
        masks = {is_invited: _masks_steps(config, is_invited) for is_invited in (False, True)}
        steps = StepAlgorithm(schema, strategy, bits, aggregator, optimizer, masks)
    elif privacy.is_secure:
        largest_value = strategy.largest_value
        if privacy.is_per_client:
            largest_value = (1 + 8 * privacy.sigma) * privacy.clip_norm
        encoder = masked = Masked(codec, largest_value)
        aggregator = SecureSum(config, codec, masked)
    if privacy.is_per_client:
        encoder = Noised(encoder, schema, privacy.clip_norm, privacy.sigma)
    max_norm = config.participation.max_update_norm
    return Algorithm(
        schema, strategy, codec, encoder, aggregator, optimizer, declared, max_norm, steps
    )


def against_default(config: Config) -> Conflict | None:
    """A setting that the default strategy cannot serve, and for which `auto` picks another."""
    if config.strategy.name != "auto":
        return None
    named = config.strategy.model_copy(update={"name": DEFAULT_STRATEGY})
    refusals = declarations(config.model_copy(update={"strategy": named})).refusals()
    return next((each for each in refusals if each.title == _title(DEFAULT_STRATEGY)), None)


def is_streamed(config: Config) -> bool:
    return Trait.STREAMED in _strategy_class(config).traits


def protections(config: Config) -> list[str]:
    """A line for each that is on, for people."""
    lines = [*config.defence.described(), *config.privacy.described()]
    if not is_streamed(config) or config.privacy.is_secure:
        return lines
    if _masks_steps(config, is_invited=True):
        waits = ", and a sum needs two sites" * (declarations(config).fewest_clients == 2)
        return [*lines, f"secure aggregation: on whenever an invited site trains{waits}"]
    why = _needs_own_updates(config) or "privacy.secure_aggregation is false"
    return [*lines, f"secure aggregation: off, since {why}. The aggregator sees each gradient"]


def validation_gate(config: Config) -> ValidationGate | None:
    return ValidationGate(config.defence.tolerance) if config.defence.gate else None


def dp_sgd(config: Config) -> DpSgd | None:
    privacy = config.privacy
    return (
        DpSgd(privacy.sample_rate, privacy.clip_norm, privacy.sigma)
        if privacy.is_per_image
        else None
    )


def accountant(config: Config) -> Accountant | None:
    """Per client there is no gain from sampling, since the aggregator knows whom it picked."""
    privacy = config.privacy
    if not privacy.epsilon or not privacy.delta:
        return None
    rate, steps = (privacy.sample_rate, config.train.steps) if privacy.is_per_image else (1.0, 1)
    return Accountant(privacy.epsilon, privacy.delta, rate, steps or 1, privacy.noise_multiplier)


def declarations(config: Config) -> Declarations:
    """These need no model, and the config need not be resolved."""
    return Declarations([*_of_protections(config), *_of_stages(config), *_of_settings(config)])


def require_workable(config: Config) -> None:
    declared, rules = declarations(config), config.participation
    for refusal in declared.refusals():
        raise FeddetError(str(refusal))
    if (most := declared.most_clients) and declared.fewest_clients > most:
        raise FeddetError(f"a secure sum has at most {most} clients: lower participation.quorum")

    needy = max((each for each in declared if each.title), key=lambda each: each.fewest_clients)
    fewest, local = needy.fewest_clients, config.partition.clients
    needs = f"{needy.title} needs at least {fewest} clients in a round"
    if rules.quorum and rules.quorum < fewest:
        raise FeddetError(f"{needs}: raise participation.quorum from {rules.quorum}")
    # A client that labels itself may send nothing, and so cannot outvote a bad one.
    idle = len(config.self_labelling.clients) * (config.defence.rule != "none")
    if local and max(local, rules.min_clients, rules.quorum or 0) - idle < fewest:
        count = f"{local - idle} with labels" if idle else local
        raise FeddetError(
            f"{needs}, and the run has {count}: raise partition.clients, or set "
            f"participation.min_clients to {fewest + idle} and invite the rest"
        )


def stage_defaults(config: Config) -> dict[str, Any]:
    return dict(_optimizer_class(config).defaults)


def _optimizer_class(config: Config) -> Any:
    return registry.stage_class(registry.SERVER_OPTIMIZERS[config.strategy.server_optimizer])


def _strategy_class(config: Config) -> Any:
    if (name := config.strategy.name) == "auto":
        name = "fedavg" if against_default(config) else DEFAULT_STRATEGY
    return registry.stage_class(registry.STRATEGIES[name])


def _title(strategy: str) -> str:
    return f"the strategy {strategy}"


def _masks_steps(config: Config, is_invited: bool) -> bool:
    if (asked := config.privacy.secure_aggregation) is not None:
        return asked
    return is_invited and not _needs_own_updates(config)


def _needs_own_updates(config: Config) -> str | None:
    """Why the aggregator must be shown more than sums, if it must."""
    declared = [*_of_stages(config), *_of_settings(config)]
    needs = (each.traits.get(trait) for each in declared for trait in _HIDDEN_BY_MASKS)
    return next(filter(None, needs), None)


def _of(key: str, stage: type[Stage], title: str = "", fewest: int = 1) -> Declaration:
    return Declaration(key, stage.traits, stage.rules_out, title, fewest)


def _of_stages(config: Config) -> Iterator[Declaration]:
    defence = config.defence
    yield _of("strategy.name", _strategy_class(config), _title(config.strategy.name))
    if not is_streamed(config):
        yield _of("transfer.preset", registry.stage_class(registry.CODECS[config.transfer.preset]))
    rule = registry.stage_class(registry.RULES[defence.rule])
    yield _of("defence.rule", rule, f"the rule {defence.rule}", rule.fewest_clients(defence.faulty))
    if defence.gate:  # A round of many steps is judged whole, so no client's own update is seen.
        traits = {} if is_streamed(config) else ValidationGate.traits
        yield Declaration("defence.gate", traits, ValidationGate.rules_out, "the gate")


def _of_protections(config: Config) -> Iterator[Declaration]:
    privacy, key = config.privacy, "privacy.secure_aggregation"
    if is_streamed(config):
        rules = config.participation
        awaits_sites = config.partition.clients == 0 or rules.min_clients > 1
        # A sum of one is that site's own gradient. Only a quorum of 1 asks for that by default.
        if privacy.is_secure or (awaits_sites and not rules.quorum and _masks_steps(config, True)):
            hidden = {trait: SecureSum.rules_out[trait] for trait in _HIDDEN_BY_MASKS}
            hidden |= _NOTHING_TO_HIDE_IN if privacy.is_secure else {}
            yield Declaration(key, {}, hidden, "secure aggregation", fewest_clients=2)
    elif privacy.is_secure:
        codec = registry.stage_class(registry.CODECS[config.transfer.preset])
        most = min(SecureSum.most_clients, codec.most_clients or SecureSum.most_clients)
        fewest = SecureSum.fewest_clients(0)
        yield Declaration(
            key, SecureSum.traits, SecureSum.rules_out, "secure aggregation", fewest, most
        )
        if privacy.is_per_client:
            yield Declaration(
                key, {}, NOISE_UNDER_MASKS, "secure aggregation with noise per client"
            )
        else:
            yield Declaration(key, {}, _NOTHING_TO_HIDE_IN, "secure aggregation with no noise")
    if privacy.is_differential:
        rules_out = PER_IMAGE if privacy.is_per_image else PER_CLIENT
        noised = {Trait.NOISED: "differential privacy adds noise to a round's one update"}
        title = f"differential privacy per {privacy.unit}"
        yield Declaration("privacy.epsilon", noised, rules_out, title)


def _of_settings(config: Config) -> Iterator[Declaration]:
    train, rules, scoring = config.train, config.participation, config.scoring
    yield Declaration("participation.quorum", fewest_clients=rules.quorum or 1)
    yield Declaration("participation.selection", NEEDS_OF_SELECTION.get(rules.selection, {}))
    if scoring.clients:
        shown = "a client's own model gives its update away"
        own = "it scores each client's own model"
        yield Declaration("scoring.clients", {Trait.OWN_UPDATE: shown, Trait.LOCAL_STEPS: own})
    if config.strategy.steps_at_the_server:
        own = "a server optimizer steps on the changes to the clients' own models"
        yield Declaration("strategy.server_optimizer", {Trait.LOCAL_STEPS: own})
    if scoring.by == "sites":
        yield Declaration(
            "scoring.by", {Trait.SITE_SCORES: "with no data.validation the sites score"}
        )
    if train.time_budget_s:
        stretched = "a short update is stretched by the steps that it lacks"
        yield Declaration(
            "train.time_budget_s",
            {
                Trait.IMAGE_COUNTS: stretched,
                Trait.LOCAL_STEPS: "it cuts a client's own steps short",
            },
        )
    if train.freeze_batchnorm_from not in ("auto", 1):
        learnt = {Trait.BATCHNORM_STATISTICS: "BatchNorm would learn statistics of the images"}
        yield Declaration("train.freeze_batchnorm_from", learnt)
    if train.augment.mosaic:
        mixed = "a mosaic puts one image into several gradients"
        yield Declaration("train.augment.mosaic", {Trait.MIXES_IMAGES: mixed})
    if config.strategy.mask_absent:
        mixed = "one image could change the mask, and so every gradient"
        yield Declaration("strategy.mask_absent", {Trait.MIXES_IMAGES: mixed})
    if config.self_labelling.clients:
        traits = {
            Trait.MIXES_IMAGES: "which images are kept depends on all of them",
            Trait.MAY_BE_EMPTY: "a client that is sure of nothing sends zeros",
        }
        yield Declaration("self_labelling.clients", traits)
