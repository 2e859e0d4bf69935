"""The neural networks, and the back ends that run them."""

import os
import threading

from tqdm import tqdm

# Patient images are involved, so telemetry is off. The libraries read these variables when they are imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
# PyTorch's idle workers would else spin, and on a busy machine take the time that their own work needs.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

# Downloads and PyTorch's exporter make progress bars. They would leave a thread and a semaphore behind.
tqdm.monitor_interval = 0
tqdm.set_lock(threading.RLock())
