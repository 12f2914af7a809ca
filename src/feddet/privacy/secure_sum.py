"""Secure aggregation: figure 4 of Bonawitz et al. (2017), for an honest but curious server.

A client uploads its update plus a mask of its own, plus or minus one mask for each other client.
The pairwise masks cancel in the sum. Each client's two secrets are shared out beforehand, and the
survivors give up one or the other: the own-mask seed of a survivor, or the masking key of a client
that dropped out. Never both, so no single upload can be opened.

The paper's signatures and consistency check, for a server that lies, are left out. They need an
authority other than the aggregator.
"""

import secrets
from collections.abc import Iterable, Mapping, Sequence

from Cryptodome.Protocol.SecretSharing import Shamir
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from feddet.privacy.randomness import Words, add_mask
from feddet.v1 import privacy_pb2 as pb

FEWEST_CLIENTS = 3  # of two, each client could subtract its own
SEED_BYTES = 16  # what Shamir's field holds, and the strength of X25519
_NONCE_BYTES = 12
SEALED_BYTES = _NONCE_BYTES + 2 * SEED_BYTES + 16


class Breach(Exception):
    """A message departs from the protocol."""


def new_secret() -> bytes:
    """All that a client keeps for one attempt."""
    return secrets.token_bytes(3 * SEED_BYTES)


class Participant:
    """A client's side. Each method answers one stage."""

    def __init__(self, name: str, secret: bytes) -> None:
        self._name = name
        self._own_seed, self._masking_seed, sealing_seed = _seeds(secret)
        self._masking, self._sealing = _private_key(self._masking_seed), _private_key(sealing_seed)

    def keys(self) -> pb.PublicKeys:
        return pb.PublicKeys(sealing=_public(self._sealing), masking=_public(self._masking))

    def sealed_shares(self, task: pb.SecureTask) -> pb.Shares:
        self._check(task, task.keys)
        if not are_sound(task.keys.values()):  # later, `agreed` tries each key as it is used
            raise Breach("a key is unusable")
        names, sealed = sorted(task.keys), {}
        own, masking = (
            Shamir.split(task.threshold, len(names), seed, ssss=False)
            for seed in (self._own_seed, self._masking_seed)
        )
        for name, (_, first), (_, second) in zip(names, own, masking, strict=True):
            nonce, context = secrets.token_bytes(_NONCE_BYTES), _context(task, self._name, name)
            sealed[name] = nonce + self._cipher(task, name).encrypt(nonce, first + second, context)
        return pb.Shares(by_client=sealed)

    def mask(self, task: pb.SecureTask, row: Words) -> None:
        self._check(task, task.sealed_shares)
        add_mask(row, _derived(self._own_seed, b"own mask"), +1)
        others = set(task.sealed_shares) - {self._name}
        _add_pairwise_masks(row, self._name, self._masking, others, task.keys)

    def revealed_shares(self, task: pb.SecureTask) -> pb.Shares:
        """The caller must see to it that one secret never answers for two sets of survivors."""
        survivors, revealed = set(task.survivors), {}
        self._check(task, task.sealed_shares)
        self._check(task, survivors)
        if not survivors <= set(task.sealed_shares):
            raise Breach("a survivor has shared no keys")
        for name, sealed in task.sealed_shares.items():
            nonce, content = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
            context = _context(task, name, self._name)
            try:
                own, masking = _seeds(self._cipher(task, name).decrypt(nonce, content, context))
            except (InvalidTag, ValueError):
                raise Breach(f"the shares from {name} do not open") from None
            revealed[name] = own if name in survivors else masking
        return pb.Shares(by_client=revealed)

    def _check(self, task: pb.SecureTask, members: Iterable[str]) -> None:
        members = set(members)
        if not FEWEST_CLIENTS <= task.threshold <= len(members):
            raise Breach(f"{len(members)} clients, with a threshold of {task.threshold}")
        if self._name not in members or not members <= set(task.keys):
            raise Breach("this client is not among the rest, or one of them has no keys")
        if task.keys[self._name] != self.keys():
            raise Breach("the keys under this client's name are not its own")
        if len({k for p in task.keys.values() for k in (p.sealing, p.masking)}) < 2 * len(
            task.keys
        ):
            raise Breach("a key stands twice")

    def _cipher(self, task: pb.SecureTask, other: str) -> AESGCM:
        return AESGCM(agreed(self._sealing, task.keys[other].sealing, b"sealing"))


def are_sound(pairs: Iterable[pb.PublicKeys]) -> bool:
    return are_usable([key for pair in pairs for key in (pair.sealing, pair.masking)])


def are_usable(keys: Sequence[bytes]) -> bool:
    probe = X25519PrivateKey.generate()
    try:
        for key in keys:
            probe.exchange(X25519PublicKey.from_public_bytes(key))  # refuses a point of low order
    except ValueError:
        return False
    return len(set(keys)) == len(keys)


def unmask(total: Words, transcript: pb.SecureTranscript) -> None:
    """The server's side: turn the sum of the survivors' uploads into that of their updates."""
    place = {name: index for index, name in enumerate(sorted(transcript.keys), 1)}
    holders, survivors = (
        sorted(transcript.revealed)[: transcript.threshold],
        {*transcript.survivors},
    )
    for name in transcript.sealed:
        shares = [(place[h], transcript.revealed[h].by_client[name]) for h in holders]
        seed = Shamir.combine(shares, ssss=False)
        if name in survivors:
            add_mask(total, _derived(seed, b"own mask"), -1)
        else:  # the masks that it would have added cancel those that the survivors did
            _add_pairwise_masks(total, name, _private_key(seed), survivors, transcript.keys)


def _add_pairwise_masks(
    row: Words,
    name: str,
    key: X25519PrivateKey,
    others: Iterable[str],
    keys: Mapping[str, pb.PublicKeys],
) -> None:
    for other in others:
        add_mask(row, agreed(key, keys[other].masking, b"pair mask"), 1 if name > other else -1)


def _seeds(content: bytes) -> list[bytes]:
    return [content[start : start + SEED_BYTES] for start in range(0, len(content), SEED_BYTES)]


def _context(task: pb.SecureTask, sender: str, recipient: str) -> bytes:
    return f"{task.attempt.hex()} {sender} {recipient}".encode()


def _derived(material: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt=None, info=b"feddet.v1 " + purpose).derive(material)


def _private_key(seed: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(_derived(seed, b"private key"))


def _public(key: X25519PrivateKey) -> bytes:
    return key.public_key().public_bytes_raw()


def agreed(own: X25519PrivateKey, theirs: bytes, purpose: bytes) -> bytes:
    try:
        return _derived(own.exchange(X25519PublicKey.from_public_bytes(theirs)), purpose)
    except ValueError:
        raise Breach("a key is unusable") from None
