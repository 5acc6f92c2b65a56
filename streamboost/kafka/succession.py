"""Which model may take the place of which. A learner that lost its checkpoint starts again from nothing."""

from collections.abc import Iterable

SHARE = 0.2  # of the labels behind the model in service, which a successor must have learned
ENOUGH = 10_000  # labels, however many that model has
ENOUGH_FOR_ROLLBACK = 1_000


def labels_learned(version: str) -> int:
    count = version.rpartition("-")[2]
    return int(count) if count.isdecimal() else 0


def objection(new: str, old: str, may_be_rollback: bool = True) -> str | None:
    """Why the version `new` is too untrained to replace `old`, if it is.

    A lineage is named for the options and the first record, so a learner that reads its topic again keeps the name.
    Only that learner knows that it is no rollback.
    """
    is_rollback = may_be_rollback and new.rpartition("-")[0] == old.rpartition("-")[0]
    needed = min(int(SHARE * labels_learned(old)), ENOUGH_FOR_ROLLBACK if is_rollback else ENOUGH)
    if labels_learned(new) >= needed:
        return None
    return f"{new} is untrained: it has learned {labels_learned(new):,} labels, and needs {needed:,} to replace {old}"


def last_standing(versions: Iterable[str]) -> int:
    """The index of the one that a worker would serve after seeing them all, oldest first."""
    chosen, serving = 0, ""
    for index, version in enumerate(versions):
        if not objection(version, serving):
            chosen, serving = index, version
    return chosen
