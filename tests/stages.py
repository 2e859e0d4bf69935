"""Every stage that a back end compiles, small and with seeded weights. The student is small as it is."""

from functools import cache

import torch
from torchvision.models import resnet50
from transformers import Dinov2Config, Dinov2Model, Sam2VideoConfig, Sam2VideoModel

from segcast.engine import backbones, mobilenet, sam1, sam2
from segcast.engine.network import afc_stage

NAMES = [
    "sam2 encode",
    "sam2 memory_attention",
    "sam2 decode",
    "sam2 memory_encoder",
    "sam1 encode",
    "sam1 decode",
    "afc",
    "dino",
    "resnet",
    "student",
]


@cache
def small_stages():
    torch.manual_seed(0)
    networks = {
        "sam2": sam2.network(Sam2VideoModel(sam2.configure(Sam2VideoConfig(), 64)), memory_frames=2),
        "sam1": sam1.network(sam1.build(64, depth=3)),
    }
    stages = {name: getattr(networks[name[:4]], name[5:]) for name in NAMES if name.startswith("sam")}
    size, dino = (56, 84), Dinov2Model(Dinov2Config(hidden_size=48, num_hidden_layers=2, num_attention_heads=2))
    with torch.no_grad():
        extractors = {"dino": backbones.Dino(dino, size), "resnet": backbones.ResNet(resnet50(), size)}
    stages |= {"afc": afc_stage(4), "student": mobilenet.load()}
    return stages | {name: backbones.stage(extractor, size) for name, extractor in extractors.items()}
