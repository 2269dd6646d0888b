"""The training processes of one run, and the one that the others wait for."""

from dataclasses import dataclass
from functools import cached_property

from stepsight.whole_run.account import Account

# Ranks meet in every step, so a rank that is late shows as a longer `step` in the others. This is the share of
# training by which theirs must be longer. It matches the rule for traces.
STRAGGLER_SHARE = 0.15
MIN_STEPS, SHORTEST_WAIT_S = 8, 0.3


@dataclass
class RecordedJob:
    folder: str
    """The log folder's path below the one that is being diagnosed."""
    accounts: list[Account]
    """By rank."""

    @property
    def id(self) -> str:
        return self.accounts[0].record.job

    @cached_property
    def lead(self) -> Account:
        """Whose figures stand for the run."""
        first = self.accounts[0]
        return self.straggler or (
            first if first.record.rank is not None else max(self.accounts, key=lambda one: one.training_s)
        )

    @cached_property
    def straggler(self) -> Account | None:
        ranks = [one for one in self.accounts if one.record.rank is not None and one.steps >= MIN_STEPS]
        if len(ranks) < 2:
            return None
        latest = min(ranks, key=_step_phase_ms)
        waited_s = self.wait_for(latest)
        return latest if waited_s >= max(STRAGGLER_SHARE * latest.training_s, SHORTEST_WAIT_S) else None

    def wait_for(self, rank: Account) -> float:
        """How much longer the median other rank spends inside its steps, in seconds over the run."""
        others = sorted(_step_phase_ms(one) for one in self.accounts if one is not rank)
        return (others[len(others) // 2] - _step_phase_ms(rank)) * rank.steps / 1000

    def name_of(self, account: Account) -> str:
        """Processes without a rank, and ranks that were restarted, would share a name."""
        namesakes = [one for one in self.accounts if one.name == account.name]
        return account.name if len(namesakes) == 1 else f"{account.name} #{namesakes.index(account) + 1}"


def _step_phase_ms(account: Account) -> float:
    return account.per_step_ms(account.phases_s["step"])
