"""What each client says that differential privacy has cost it."""

import sqlite3
from dataclasses import astuple, dataclass

from feddet.config.model import Config
from feddet.federation import build


@dataclass(frozen=True)
class Budget:
    releases: int = 0
    epsilon: float = 0.0
    used_up: bool = False
    round: int = 0  # for which it holds an update that is paid for

    def covers(self, round_number: int) -> bool:
        return not self.used_up or self.round == round_number


class Budgets(dict[str, Budget]):
    """By client. It is empty without differential privacy."""

    def __init__(self, connection: sqlite3.Connection, config: Config) -> None:
        self._db, self.are_kept = connection, bool(build.accountant(config))
        if self.are_kept:
            rows = connection.execute("SELECT * FROM budgets ORDER BY client")
            super().__init__((client, Budget(*rest)) for client, *rest in rows)

    def __missing__(self, client: str) -> Budget:
        return Budget()

    def spent(self) -> dict[str, float]:
        return {client: budget.epsilon for client, budget in self.items()}

    def record(self, client: str, budget: Budget) -> None:
        with self._db:
            query = "INSERT OR REPLACE INTO budgets VALUES (?, ?, ?, ?, ?)"
            self._db.execute(query, (client, *astuple(budget)))
        self[client] = budget
