"""Gives the processes that tests start pytest's warning filters, so deprecations fail there too.

conftest.py puts this folder on PYTHONPATH. PYTHONWARNINGS won't do, as it matches no packages.
"""

import builtins
import os
import warnings

for line in os.environ.get("MEASUREPROP_TEST_WARNINGS", "").splitlines():
    action, message, category, module = [*line.split(":"), ""][:4]
    warnings.filterwarnings(action, message, getattr(builtins, category), module)
