"""The networks, and what runs them."""

import os

# Patient images are involved, so nothing reports home. These are read when the libraries are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
