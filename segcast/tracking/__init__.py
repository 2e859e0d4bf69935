"""The core: one deterministic step for each frame, in NumPy and OpenCV. Start at `tracker.Tracker.step`."""
