"""A guard against labels that are sent only for positives, which would teach a model to always answer so."""

from dataclasses import dataclass

from streamboost.errors import InputError

Label = bool | int | float | str
MIN_LABELS = 10
STRAYS = 0.05  # such as reports that turned out false


@dataclass
class Streak:
    """The latest labels, for as long as nearly all are alike."""

    label: Label | None = None
    length: int = 0
    strays: int = 0
    unlabelled: int = 0  # records that are known, meanwhile, to get no label
    longest_delay: float = 0.0

    def add(self, label: Label, delay: float) -> None:
        if label == self.label:
            self.length += 1
            self.longest_delay = max(self.longest_delay, delay)
            return
        self.strays += 1
        if self.strays > STRAYS * self.length + (self.length >= MIN_LABELS):
            self.label, self.length, self.strays, self.unlabelled, self.longest_delay = label, 1, 0, 0, delay

    def outnumbered_by(self, unlabelled: int) -> bool:
        """Labels of 0 or false are no reports of positives."""
        return bool(self.label) and MIN_LABELS <= self.length < unlabelled

    def error(self) -> InputError:
        share = "nearly all" if self.strays else "all"
        return InputError(
            f"{share} of the last {self.length + self.strays} labels are {self.label!r} and most records get none, so "
            f"the model would learn to always answer {self.label!r}. If only positives are sent, name the other class "
            "with --default-label. If labels really are this sparse, pass --default-label ''."
        )
