"""The clock of every deadline. It runs on while the machine is suspended, as a lease does."""

import sys
import time
from functools import partial

if sys.platform == "linux":
    now = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
else:
    now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
