"""The command-line application. The library never imports it, and its Python names may change."""

import os

os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("MLFLOW_DISABLE_AGENT_HINT", "1")
# Importing pyarrow would start a jemalloc thread, which makes the fork in startup.py unsafe.
os.environ.setdefault("JE_ARROW_MALLOC_CONF", "background_thread:false")
