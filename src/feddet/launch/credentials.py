"""The run's authority, and the credentials of the members that `feddet init` makes."""

from contextlib import nullcontext
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from feddet.errors import FeddetError
from feddet.runs import database
from feddet.runs.directory import RunDirectory
from feddet.runs.history import History
from feddet.runs.manifest import Manifest
from feddet.runs.members import Member, Members, Role
from feddet.wire.certificates import Authority, Identity, new_key
from feddet.wire.home import Home, Membership


def read_authority(path: Path) -> Authority:
    try:
        authority = Authority.from_pem(path.read_bytes())
        authority.check_can_sign()
    except ValueError as error:
        raise FeddetError(
            f"{path} should hold an authority's certificate and its key, as PEM: {error!s:.120}"
        ) from None
    return authority


def issue_credentials(
    run: RunDirectory, manifest: Manifest, clients: Path, evaluator: Path
) -> None:
    """Give each local member a folder with a key and a certificate, unless it has valid ones."""
    authority = read_authority(run.authority)
    homes = {Role.ADMIN: run.admin, Role.EVALUATOR: evaluator}
    clients.mkdir(mode=0o700, parents=True, exist_ok=True)
    with database.connect(run) as connection:
        members = Members(connection)
        is_finished = History(connection).is_finished(manifest.config.rounds)
        local = {m: Home(homes.get(m.role, clients / m.name)) for m in members.all() if m.local}
        for home in local.values():
            if home.membership_file.exists() and home.membership().run_id != manifest.id:
                raise FeddetError(
                    f"{home.root} holds another run's credentials and state: move it away, or "
                    "choose another folder"
                )
        lacking = {m: home for m, home in local.items() if not _is_valid(home, m, members)}
        # A new certificate replaces the old, which a member of a live run may be using.
        with run.locked() if lacking else nullcontext():
            for member, home in lacking.items():
                key = new_key()
                issued = authority.issue(key.public_key(), member.name, member.role)
                members.certify(member.name, issued.public_bytes(Encoding.DER))
                membership = Membership(run_id=manifest.id, name=member.name)
                home.create(membership, Identity(key, issued), authority.certificate_pem())
        if not is_finished:
            for home in local.values():
                home.finished_file.unlink(missing_ok=True)


def _is_valid(home: Home, member: Member, members: Members) -> bool:
    if not home.membership_file.exists():
        return False
    identity = home.identity()
    holder = members.holder_of(identity.certificate.public_bytes(Encoding.DER))
    return holder == member and not identity.has_expired()
