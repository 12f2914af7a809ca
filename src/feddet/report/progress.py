"""A run's status, for people: live on a terminal, and a line for each change anywhere else."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Self

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from feddet.v1 import admin_pb2 as pb

_NAMES_SHOWN = 8


class ProgressDisplay:
    def __init__(self, console: Console) -> None:
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True)
        self._scored_round: int | None = None
        self._devices: set[str] = set()
        self._said: set[str] = set()

    def __enter__(self) -> Self:
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_terminal:
            self._live.stop()

    def show(self, status: pb.GetStatusResponse) -> None:
        for device in sorted({m.device for m in status.members if m.device} - self._devices):
            self._devices.add(device)
            self._console.print(Text(f"training {device}"))
        if status.HasField("map50") and status.scored_round != self._scored_round:
            self._scored_round = status.scored_round
            line = f"round {status.scored_round}/{status.rounds}: mAP50 {status.map50:.3f}"
            self._console.print(Text(line + partial_label(status) + _time_left(status)))
        remarks = {f"{m.name}: {m.problem}" for m in status.members if m.problem}
        if status.lacks_clients:
            remarks.add("waiting for more clients: add a site with `feddet invite NAME`")
        for remark in sorted(remarks - self._said):
            self._console.print(Text(remark))
        self._said = remarks
        if self._console.is_terminal:
            self._live.update(_live_view(status), refresh=True)


def headline(status: pb.GetStatusResponse) -> str:
    if status.phase == pb.PHASE_FINISHED:
        return f"finished all {status.rounds} rounds"
    doing = (
        pb.Phase.Name(status.phase).removeprefix("PHASE_").lower().replace("folding", "updating")
    )
    if status.lacks_clients:
        doing += ", waiting for more clients to join"
    elif status.waiting_for:
        doing += f", waiting for {_some_of(status.waiting_for)}"
    number = min(status.committed_rounds + 1, status.rounds)
    return f"round {number}/{status.rounds}: {doing}{_time_left(status)}"


def partial_label(status: pb.GetStatusResponse) -> str:
    return f" (partial: without {_some_of(status.scored_without)})" * bool(status.scored_without)


def member_table(status: pb.GetStatusResponse) -> Table:
    """Differential privacy withholds the image counts, so that column shows the ε spent."""
    is_private = any(member.HasField("epsilon") for member in status.members)
    amount = "epsilon" if is_private else "images"
    table = Table("name", "state", amount, "last round", "problem", box=None, pad_edge=False)
    for member in status.members:
        images, last = (f"{n:,}" if n else "" for n in (member.examples, member.last_round))
        spent = f"{member.epsilon:.3f}" if member.HasField("epsilon") else images
        named = f"times named by the gate: {member.blamed_rounds}" * bool(member.blamed_rounds)
        problem = Text("; ".join(filter(None, [member.problem, named])))
        table.add_row(Text(member.name), _state(member, status), spent, last, problem)
    return table


def _live_view(status: pb.GetStatusResponse) -> RenderableType:
    bars = Table.grid(padding=(0, 2))
    bars.add_row("run", ProgressBar(status.rounds, status.committed_rounds, width=30), "")
    for member in [m for m in status.members if _is_training(m, status)][:_NAMES_SHOWN]:
        bar = ProgressBar(member.progress.planned_steps, member.progress.steps, width=30)
        bars.add_row(Text(member.name), bar, f"{member.progress.images_per_second:.1f} images/s")
    return Group(Text(headline(status)), bars)


def _is_training(member: pb.MemberStatus, status: pb.GetStatusResponse) -> bool:
    is_current = member.progress.round == status.committed_rounds + 1
    return member.connected and is_current and member.name in status.waiting_for


def _state(member: pb.MemberStatus, status: pb.GetStatusResponse) -> str:
    if member.revoked:
        return "revoked"
    if _is_training(member, status):
        return f"step {member.progress.steps}/{member.progress.planned_steps}"
    return "connected" if member.connected else "not connected"


def _some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if names[_NAMES_SHOWN:] else ""
    return ", ".join(names[:_NAMES_SHOWN]) + more


def _time_left(status: pb.GetStatusResponse) -> str:
    seconds = round(status.seconds_left)
    return f", about {timedelta(seconds=seconds)} left" if seconds else ""
