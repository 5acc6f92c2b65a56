"""The engine's scalars, as one record that kernels and Python share."""

import numpy as np

SETTINGS = ["seed", "window", "tracking", "alarming", "translates", "classifies"]
COUNTS = [
    "learned",
    "n_columns",
    "n_trees",
    "n_refits",  # accepted proposals, if the increments are curves
    "rank",  # of the next tree
    "end",  # rows in use; the next three count back from it
    "kept",  # rows whose bins and sums are up to date
    "horizon",  # rows since the last alarm
    "fresh",  # rows that may be in the validation buffer
    "credit",  # further rows that the trees rest on, since they came from a snapshot
    "block_size",
    "block_left",
    "lagging",  # this block's tree is fitted on the rows before the block
    "due",  # the per-record loop must stop, because the block is full or for one of the next two
    "alarm",  # the window of records that has raised an alarm, or 0
    "stirred",  # a column has begun to vary
    "watched",  # records that the alarm has seen
    "tracked",  # records that the tracker has seen
    "n_focus",
    "n_twins",  # copies of one record in a row
    "n_wild",  # wild labels in a row
    "n_agreeing",  # the last of them that are close together
]
COUNTDOWNS = ["until_redraw", "until_offer"]
NUMBERS = [
    "validation_fraction",
    "pace",  # a running mean of ΔJ in standard errors
    "echo",  # how much autocorrelation adds to the variance of a mean loss, as a share
    "weight_sum",
    "last_label",
    "earlier_label",
    "wild_label",
    "wild_runs",  # recent runs of wild labels
    "wild_size",  # a running mean of the logarithm of their distance
    "shift",  # of the live forecast, while a new level is in doubt
    "level",  # beneath the trees, in a regression
    "slope",
    "centre",  # the labels' running mean above the level
    "spread",  # their variance
    "peak",  # their largest recent distance from the centre
    "squares",  # running means of the blend's squared gradient and Hessian
    "curvature",
    "lead",  # the blend's recent gain over repeating the last label
    "fast_scale",  # the fast terms are stored divided by these, so that forgetting costs nothing
    "faster_scale",
]
SINCE_FORMAT_2 = ["n_agreeing", "wild_runs", "wild_size", "shift"]
CLOCK = np.dtype([(name, "i8") for name in SETTINGS + COUNTS + COUNTDOWNS] + [(name, "f8") for name in NUMBERS])
