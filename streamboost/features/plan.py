"""Which features a model makes, and what they are called. A plan only ever grows."""

from typing import TypedDict, Unpack

import msgspec
import numpy as np

from streamboost.encoding.schema import Schema
from streamboost.engine.arrays import require
from streamboost.errors import OptionError
from streamboost.kernels.features import layout
from streamboost.kernels.features.layout import (
    AGE,
    ALWAYS,
    COUNTS,
    DAY,
    FORECAST,
    GAP,
    HOUR,
    LABELS,
    LAST,
    LAST_CLASS,
    MEAN,
    RATIOS,
    RECENT,
    RECORDS,
    REPEATS,
    REPORT_AGE,
    REPORTS,
    SLOW,
    TIMED,
    WEEK,
)
from streamboost.kernels.layout import Array
from streamboost.options import Options

TIME_SPANS = {"hour": HOUR, "day": DAY, "week": WEEK}
COUNT_SPANS = {"100": 100.0, "2,000": 2000.0, "50,000": 50_000.0}
SEASONS = {
    layout.HOUR_OF_DAY: "at this hour",
    layout.HOUR_OF_WEEK: "on this weekday and hour",
    layout.WEEK_OF_YEAR: "in this week of the year",
}
ANCHORS = [  # of the main entity. The linear score comes after them
    *((ALWAYS, statistic) for statistic in (FORECAST, LAST, RECENT, MEAN)),
    *((season, LAST) for season in SEASONS),
    (layout.HOUR_OF_WEEK, RECENT),
]
WORDS = {
    RECORDS: "records so far",
    LABELS: "labels so far",
    LAST: "last label",
    MEAN: "mean label",
    RECENT: "mean of the last few labels",
    SLOW: "mean of the last 50 labels",
    AGE: "age of the last label",
    LAST_CLASS: "last class",
    FORECAST: "level and seasons",
    REPORTS: "recent reports",
    REPORT_AGE: "age of the last report",
    REPEATS: "how often a class repeats",
}


class Made(msgspec.Struct, array_like=True):
    """A column that is not the encoder's."""

    name: str
    source: str  # the field that it owes most to
    categorical: bool = False  # then its values are the codes of classes


class Group(msgspec.Struct):
    """A kind of key, and the column of each statistic, or -1 if it does not give it."""

    fields: list[str]
    season: int = ALWAYS
    parent: int = 0  # the group that a season divides
    found: bool = False  # the model chose it, and gives it up if its values never come again
    retired: bool = False
    is_pair: bool = False
    since: int = 0  # the record at which it was found
    columns: list[int] = msgspec.field(default_factory=lambda: [-1] * layout.N_STATISTICS)

    @property
    def name(self) -> str:
        return "+".join(self.fields) or "all records"


class Traits(TypedDict, total=False):
    """What a `Group` may be given when it is made."""

    parent: int
    found: bool
    is_pair: bool
    since: int


class Plan(msgspec.Struct):
    closed: bool = False  # it makes no features, as in a model that was stored before there were any
    time: str | None = None
    ordered: bool = True  # a scan's rows have no order, and so no recent past
    columns: list[int | Made] = []  # the engine's; a number is a column of the encoder's
    withheld: list[int] = []  # of the encoder's
    groups: list[Group] = []
    by_value: dict[str, int] = {}  # the parts of keys that are read from a column of the encoder's, not from their text
    texts: list[str] = []
    amounts: list[str] = []
    categories: list[str] = []  # that the linear model reads
    clocks: dict[str, int] = {}  # fields of times, each with the column of its difference from the first
    scores: list[int] = []  # the linear model's columns: one, or one for each of many classes
    likeliest: int = -1
    reported: bool = False  # one class is heard of long before the other

    @classmethod
    def first(cls, options: Options) -> "Plan":
        if options.loss == "density" and options.worded_fields:
            raise OptionError("a density takes no entities or text")
        if options.loss == "density" or (options.recipe == "paper" and not options.worded_fields):
            return cls(closed=True)
        return cls(time=None if options.time in (options.ignore or ()) else options.time or None)

    @property
    def n_made(self) -> int:
        return sum(isinstance(each, Made) for each in self.columns)

    @property
    def spans(self) -> dict[str, float]:
        return TIME_SPANS if self.time else COUNT_SPANS

    @property
    def entities(self) -> list[Group]:
        return [group for group in self.groups if group.fields and group.season == ALWAYS and not group.is_pair]

    @property
    def follows_activity(self) -> bool:
        """Whether a record changes the features of later ones before its label has come."""
        return any(group.columns[GAP] >= 0 for group in self.groups)

    @property
    def keyed(self) -> list[str]:
        """The fields that are parts of keys."""
        return list(dict.fromkeys(name for group in self.groups for name in group.fields))

    @property
    def strings(self) -> list[str]:
        """The fields whose text the kernels need: first the ids, then the free text."""
        return [name for name in self.keyed if name not in self.by_value] + self.texts

    def group(self, fields: list[str], season: int = ALWAYS, **traits: Unpack[Traits]) -> Group:
        for group in self.groups:
            if (group.fields, group.season) == (fields, season):
                return group
        self.groups.append(Group(fields, season, **traits))
        return self.groups[-1]

    def add(self, name: str, source: str, categorical: bool = False) -> int:
        self.columns.append(Made(name, source, categorical))
        return len(self.columns) - 1

    def give(self, group: Group, statistics: list[int]) -> None:
        for statistic in statistics:
            if group.columns[statistic] < 0:
                name = f"{group.name}: {self.words(statistic)} {SEASONS.get(group.season, '')}".rstrip()
                group.columns[statistic] = self.add(name, (*group.fields, "")[0], statistic == LAST_CLASS)

    def words(self, statistic: int) -> str:
        spans = list(self.spans)
        if statistic >= RATIOS:
            return f"{self.amounts[statistic - RATIOS]} against its usual"
        if statistic >= COUNTS:
            return f"records in the last {spans[statistic - COUNTS]}"
        if statistic == TIMED:
            return f"mean label of the last {spans[-1]}" + ("" if self.time else " records")
        if statistic == GAP:
            return "time since its last record" if self.time else "records since its last"
        return WORDS[statistic]

    def anchors(self, n_classes: int | None) -> Array:
        """A row of columns for each output, as the engine takes them."""
        main = next((group.fields for group in self.entities if not group.retired), [])
        columns = {group.season: group.columns for group in self.groups if group.fields == main}
        history = [columns[season][statistic] if season in columns else -1 for season, statistic in ANCHORS]
        if n_classes is not None:  # one label says little of a probability, and many classes have no mean
            history = [
                each if n_classes <= 2 and kind[1] != LAST else -1 for each, kind in zip(history, ANCHORS, strict=True)
            ]
        return np.array([[*history, score] for score in self.scores or [-1]])

    def check(self, schema: Schema, n_classes: int) -> None:
        """Kernels trust every number in a plan, so one from a file is checked first."""
        raw = [each for each in self.columns if isinstance(each, int)]
        made = [column for group in self.groups for column in group.columns if column != -1]
        made += [*self.scores, *list(self.clocks.values())[1:], *[self.likeliest] * (self.likeliest != -1)]
        n_scores = min(n_classes, layout.MAX_SCORES) if n_classes > 2 else 1
        fits = [
            raw == list(range(schema.width)),
            all(0 <= column < schema.width for column in self.by_value.values()),
            all(0 <= column < len(self.columns) for column in made),
            {*self.amounts, *self.categories} <= schema.fields.keys(),
            len(self.amounts) <= layout.MAX_AMOUNTS and len(self.groups) < 255,
            not self.scores or (len(self.scores) == n_scores and (n_classes > 2) == (self.likeliest >= 0)),
            not self.time or next(iter(self.clocks), None) == self.time,
        ]
        for group in self.groups:
            fits.append(len(group.fields) <= layout.MAX_PARTS and 0 <= group.parent < len(self.groups))
            fits.append(group.season in (ALWAYS, *SEASONS) and len(group.columns) == layout.N_STATISTICS)
            fits.append(group.columns[RATIOS + len(self.amounts) :] == [-1] * (layout.MAX_AMOUNTS - len(self.amounts)))
        require(fits, "its features do not fit its fields")
