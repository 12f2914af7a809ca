"""From a token to a home with a certificate. The key is made here and never leaves."""

import hashlib
import logging
import re
import ssl
from pathlib import Path

import platformdirs
from cryptography import x509

from feddet import files
from feddet.config.model import Config
from feddet.data.cache import CachedImages
from feddet.errors import FeddetError
from feddet.runs.members import NAME_PATTERN
from feddet.v1 import enrolment_pb2 as pb
from feddet.v1.enrolment_pb2_grpc import EnrolmentServiceStub
from feddet.wire import certificates, tokens
from feddet.wire.addresses import Address
from feddet.wire.connection import CALL_TIMEOUT_S, parse_config
from feddet.wire.home import Home, Membership
from feddet.wire.retries import once
from feddet.wire.transport import open_channel
from feddet_client.hosting.options import Options

log = logging.getLogger(__name__)


def enrol(token: str, state: Path | None, options: Options) -> Path:
    """The site's home. A token that has been used here before is not needed again."""
    invitation = tokens.decode(token)
    if not all(re.fullmatch(NAME_PATTERN, part) for part in (invitation.run_id, invitation.name)):
        raise FeddetError("that token is damaged: ask for a new one")
    root = state or platformdirs.user_state_path("feddet")
    home = Home(root / invitation.run_id / invitation.name)
    # Which token made the certificate. Another one for this name enrols afresh.
    used = home.root / "token.sha256"
    fingerprint = hashlib.sha256(invitation.secret).hexdigest().encode()
    if not used.exists() or used.read_bytes() != fingerprint:
        _exchange(invitation, home, options)
        files.write(used, fingerprint)
        _pending_key(home).unlink()
    home.finished_file.unlink(missing_ok=True)  # the run may have been extended
    return home.root


def _pending_key(home: Home) -> Path:
    return home.root / "pending.key"


def _exchange(invitation: pb.Invitation, home: Home, options: Options) -> None:
    if home.membership_file.exists():  # a site that comes back with a new token
        options = options.over(home.membership())
    authority_pem = ssl.DER_cert_to_PEM_cert(invitation.authority_der).encode()
    address = Address.parse(options.aggregator or invitation.address).for_enrolment
    with open_channel(address, authority_pem, identity=None) as channel:
        stub = EnrolmentServiceStub(channel)
        # The key is saved before the token is spent, so that a lost answer can be asked for again.
        if not _pending_key(home).exists():
            question = pb.PreviewRequest(secret=invitation.secret)
            preview = once(lambda: stub.Preview(question, timeout=CALL_TIMEOUT_S), address)
            _check_data(parse_config(preview.config_json), invitation.name, options)
            home.root.mkdir(mode=0o700, parents=True, exist_ok=True)
            files.write(
                _pending_key(home), certificates.key_pem(certificates.new_key()), private=True
            )
        key = certificates.load_key(_pending_key(home).read_bytes())
        request = pb.EnrolRequest(
            secret=invitation.secret, signing_request_pem=certificates.signing_request_pem(key)
        )
        answer = once(lambda: stub.Enrol(request, timeout=CALL_TIMEOUT_S), address)

    certificate = x509.load_pem_x509_certificate(answer.certificate_pem.encode())
    membership = Membership(
        run_id=invitation.run_id, name=invitation.name, invited=True, address=invitation.address
    )
    home.create(options.kept_in(membership), certificates.Identity(key, certificate), authority_pem)
    log.info("enrolled; its key and state are in %s", home.root, extra={"client": invitation.name})


def _check_data(config: Config, name: str, options: Options) -> None:
    """Any fault in the data is found while the token is still unused."""
    share, _ = options.own_share(config, name)
    for samples in (share.train, share.holdout):
        CachedImages(samples, config.train.image_size)
