"""The rounds so far: their updates, costs and scores."""

import sqlite3
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Literal, TypeVar

from pydantic import BaseModel

from feddet.runs.ranking import have_same_images, outranks, share_kept
from feddet.scoring.score import RoundScores

Model = TypeVar("Model", bound=BaseModel)


class UpdateRecord(BaseModel):
    round: int
    client: str
    sha256: str
    examples: int
    steps: int
    planned_steps: int
    train_seconds: float
    losses: dict[str, float]
    norm: float  # 0 where it is masked
    confident: float = 1.0  # of a client that labels itself: the share of its images that it used
    weight: float = 1.0  # by which its share of the mean is multiplied
    # Why it was left out: for harm that the gate put down to it, or with no blame.
    verdict: Literal["blamed", "rolled_back"] | None = None


def verdicts(updates: Collection[UpdateRecord]) -> dict[str, list[str]]:
    """The clients whose updates were rolled back, and those of them that did harm."""
    return {
        "left_out": [update.client for update in updates if update.verdict],
        "blamed": [update.client for update in updates if update.verdict == "blamed"],
    }


@dataclass
class Cost:
    seconds: float = 0.0
    bytes_up: int = 0
    bytes_down: int = 0


class History:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def committed(self) -> int:
        """The number of the last committed round. Round 0 is the initial weights."""
        return self._last("sha256") or 0

    def last_scored(self) -> int | None:
        return self._last("scores")

    def is_finished(self, rounds: int) -> bool:
        return self.last_scored() == rounds

    def best(self, first_round: int = 0) -> int | None:
        """The round with the highest mAP50-95, and the latest of any that tie.

        It is 0 if the starting weights are better than every trained round. It is None until a
        trained round has been scored, and if the validation images hold no box.
        """
        number = self._top_ranked(first_round) if self.last_scored() else None
        scores = None if number is None else self.scores(number)
        return number if scores and not scores.global_model.is_of_nothing else None

    def sha256(self, number: int) -> str | None:
        row = self._db.execute("SELECT sha256 FROM rounds WHERE number = ?", (number,)).fetchone()
        return row[0] if row else None

    def state_sha256(self, number: int) -> str | None:
        query = "SELECT carried_sha256 FROM rounds WHERE number = ?"
        row = self._db.execute(query, (number,)).fetchone()
        return row[0] if row else None

    def cost(self, number: int) -> Cost:
        query = "SELECT seconds, bytes_up, bytes_down FROM rounds WHERE number = ?"
        return Cost(*self._db.execute(query, (number,)).fetchone() or ())

    def committed_cost(self) -> Cost:
        query = (
            "SELECT total(seconds), sum(bytes_up), sum(bytes_down) FROM rounds "
            "WHERE sha256 IS NOT NULL"
        )
        return Cost(*self._db.execute(query).fetchone())

    def scores(self, number: int) -> RoundScores | None:
        row = self._db.execute("SELECT scores FROM rounds WHERE number = ?", (number,)).fetchone()
        return _parsed(RoundScores, row[0]) if row and row[0] else None

    def updates(self, number: int) -> dict[str, UpdateRecord]:
        return self._records("SELECT record FROM updates WHERE round = ? ORDER BY client", number)

    def update(self, number: int, client: str) -> UpdateRecord | None:
        query = "SELECT record FROM updates WHERE round = ? AND client = ?"
        return self._records(query, number, client).get(client)

    def last_counted(self) -> dict[str, UpdateRecord]:
        """Each client's update in the latest committed round that it took part in."""
        return self._records(
            "SELECT record FROM members JOIN updates ON client = name AND round = "
            "(SELECT max(round) FROM updates WHERE client = name AND round <= ?)",
            self.committed(),
        )

    def left_out(self) -> list[UpdateRecord]:
        """All that the gate has ruled against, in order."""
        rows = self._db.execute(
            "SELECT record FROM updates WHERE json_extract(record, '$.verdict') IS NOT NULL "
            "ORDER BY round, client"
        )
        return [_parsed(UpdateRecord, record) for (record,) in rows]

    def add_update(self, record: UpdateRecord, cost_so_far: Cost) -> None:
        with self._db:
            self._db.execute(
                "INSERT INTO updates VALUES (?, ?, ?)",
                (record.round, record.client, record.model_dump_json()),
            )
            self._write_round(record.round, None, cost_so_far)

    def replace_updates(self, number: int, records: Iterable[UpdateRecord]) -> None:
        with self._db:
            self._db.execute("DELETE FROM updates WHERE round = ?", (number,))
            self._db.executemany(
                "INSERT INTO updates VALUES (?, ?, ?)",
                [(number, record.client, record.model_dump_json()) for record in records],
            )

    def remove_update(self, number: int, client: str) -> None:
        with self._db:
            self._db.execute("DELETE FROM updates WHERE round = ? AND client = ?", (number, client))

    def commit(
        self,
        number: int,
        sha256: str,
        cost: Cost,
        state_sha256: str | None = None,
        left_out: Iterable[UpdateRecord] = (),
    ) -> None:
        with self._db:
            self._db.executemany(
                "UPDATE updates SET record = ? WHERE round = ? AND client = ?",
                [(record.model_dump_json(), number, record.client) for record in left_out],
            )
            self._write_round(number, sha256, cost, state_sha256)

    def add_scores(self, number: int, scores: RoundScores) -> None:
        """The rounds that keep a rank are always scores of the same images."""
        rank: float | None = scores.global_model.map50_95
        top = self._top_ranked(0) if scores.sites else None
        best = None if top is None else self.scores(top)
        with self._db:
            if best and not have_same_images(scores, best):
                if outranks(scores, best, whole_is_recent=self._has_whole_score(number / 2)):
                    self._db.execute("UPDATE rounds SET map50_95 = NULL WHERE map50_95 NOT NULL")
                    if (share_kept(scores, best) or 0) < 1:
                        scores = scores.model_copy(update={"displaced": top})
                else:
                    rank = None
            self._db.execute(
                "UPDATE rounds SET map50_95 = ?, scores = ? WHERE number = ?",
                (rank, scores.model_dump_json(), number),
            )

    def absences(self) -> list[tuple[int, str]]:
        """Each round whose score is partial, in order, with each site that it lacks."""
        query = "SELECT number, value FROM rounds, json_each(scores, '$.absent') ORDER BY number"
        return self._db.execute(query).fetchall()

    def displaced(self) -> list[int]:
        """The last few rounds that were the best until the sites' images changed."""
        query = (
            "SELECT json_extract(scores, '$.displaced') AS old FROM rounds WHERE old NOT NULL "
            "ORDER BY number DESC LIMIT 3"
        )
        return [number for (number,) in self._db.execute(query)]

    def _has_whole_score(self, since_round: float) -> bool:
        query = (
            "SELECT 1 FROM rounds WHERE number >= ? AND scores IS NOT NULL "
            "AND json_extract(scores, '$.absent[0]') IS NULL ORDER BY number DESC LIMIT 1"
        )
        return bool(self._db.execute(query, (since_round,)).fetchone())

    def _top_ranked(self, first_round: int) -> int | None:
        row = self._db.execute(
            "SELECT number FROM rounds WHERE number >= ? AND map50_95 IS NOT NULL "
            "ORDER BY map50_95 DESC, number DESC LIMIT 1",
            (first_round,),
        ).fetchone()
        return int(row[0]) if row else None

    def _write_round(
        self, number: int, sha256: str | None, cost: Cost, state_sha256: str | None = None
    ) -> None:
        self._db.execute(
            "INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?, ?, NULL, NULL, ?)",
            (number, sha256, cost.seconds, cost.bytes_up, cost.bytes_down, state_sha256),
        )

    def _last(self, column: str) -> int | None:
        query = f"SELECT number FROM rounds WHERE {column} IS NOT NULL ORDER BY number DESC LIMIT 1"
        row = self._db.execute(query).fetchone()
        return int(row[0]) if row else None

    def _records(self, query: str, *values: object) -> dict[str, UpdateRecord]:
        rows = self._db.execute(query, values)
        records = (_parsed(UpdateRecord, record) for (record,) in rows)
        return {record.client: record for record in records}


def _parsed(model: type[Model], text: str) -> Model:
    try:
        return model.model_validate_json(text)
    except ValueError as error:
        raise sqlite3.DatabaseError("a record is damaged") from error
