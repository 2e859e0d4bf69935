"""Every stage that a back end compiles, small and with seeded weights."""

from functools import cache

import torch
from transformers import Sam2VideoConfig, Sam2VideoModel

from segcast.engine import afc, sam1, sam2

NAMES = ["sam2 encode", "sam2 recall", "sam2 decode", "sam2 memorise", "sam1 encode", "sam1 decode", "afc"]


@cache
def small_stages():
    torch.manual_seed(0)
    networks = {
        "sam2": sam2.network(Sam2VideoModel(sam2.configure(Sam2VideoConfig(), 64)), memory_frames=2),
        "sam1": sam1.network(sam1.build(64, depth=3)),
    }
    stages = {name: getattr(networks[name[:4]], name[5:]) for name in NAMES if name.startswith("sam")}
    return stages | {"afc": afc.stage(4)}
