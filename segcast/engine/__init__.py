"""The neural networks, and the back ends that run them."""

import os

from tqdm import tqdm

# Patient images are involved, so telemetry is off. The libraries read these variables when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# PyTorch's exporter makes a hidden progress bar, whose watcher would be a thread that never ends.
tqdm.monitor_interval = 0
