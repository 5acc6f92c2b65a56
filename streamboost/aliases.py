"""Each `Any` that Python code may use, and why. Ruff refuses it everywhere else but in compiled code."""

from collections.abc import Mapping
from typing import Any, TypeAlias

# A field's name or value, a label, a prediction, or an option that is yet to be checked. Only the user knows its type.
Value: TypeAlias = Any
# Many records, or their predictions in the same kind of container. Its library need not be installed.
Frame: TypeAlias = Any
# A value for each record. A user may give a series too. Inside it is a pyarrow array, which has no types, a
# one-dimensional NumPy array, or a list with None where a record lacks the field.
Column: TypeAlias = Any
# What a file held: an estimator of any task, a bag or a predictor. A union would make each caller narrow it.
LoadedModel: TypeAlias = Any
# Metrics and counts, which users index freely. The keys depend on the task, the loss and the baselines.
Summary: TypeAlias = dict[str, Any]

AnyRecord: TypeAlias = Mapping[Value, Value]  # as a user gives it
Record: TypeAlias = dict[str, Value]  # as it is read from a file, a message or a request
