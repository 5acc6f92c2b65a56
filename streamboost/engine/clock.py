"""Python's view of the engine's scalars."""

import ctypes

import numpy as np

from streamboost.kernels.clock import CLOCK


class Clock(ctypes.Structure):
    """The same memory as the kernels' record, many times quicker to reach than through NumPy."""

    _fields_ = [(name, np.ctypeslib.as_ctypes_type(CLOCK[name])) for name in CLOCK.names or ()]
