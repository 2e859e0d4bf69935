"""The peer: transformers' own SAM 2.1-tiny video tracker, streamed a frame at a time."""

from functools import cache

import cv2
import numpy as np
import torch
from transformers import Sam2VideoConfig, Sam2VideoInferenceSession, Sam2VideoModel

MODEL = "facebook/sam2.1-hiera-tiny"
REVISION = "de431c4043854a71d8101e17995dfe596bf101a5"
MEAN = np.float32([0.485, 0.456, 0.406])
STD = np.float32([0.229, 0.224, 0.225])


def resized(config: Sam2VideoConfig, size: int) -> Sam2VideoConfig:
    config.image_size = config.prompt_encoder_config.image_size = size
    config.vision_config.backbone_feature_sizes = [[size // stride] * 2 for stride in (4, 8, 16)]
    config.memory_attention_rope_feat_sizes = [size // 16] * 2
    return config


@cache
def load(size: int) -> Sam2VideoModel:
    config = resized(Sam2VideoConfig.from_pretrained(MODEL, revision=REVISION), size)
    return Sam2VideoModel.from_pretrained(MODEL, revision=REVISION, config=config).eval()


class Peer:
    """Follows the objects of one annotation through one clip."""

    def __init__(self, model: Sam2VideoModel) -> None:
        self.model = model
        self.size = (model.config.image_size,) * 2
        on_device = dict.fromkeys(("inference_device", "inference_state_device", "video_storage_device"), model.device)
        self.session = Sam2VideoInferenceSession(**on_device, dtype=model.dtype)

    @torch.inference_mode()
    def step(self, rgb: np.ndarray, annotation: np.ndarray | None = None) -> np.ndarray:
        """Returns the (H, W) label image of the next frame."""
        if annotation is not None:
            ids = [int(label) for label in np.unique(annotation) if label not in (0, 255)]
            for label in ids:
                mask = cv2.resize(np.float32(annotation == label), self.size, interpolation=cv2.INTER_AREA) >= 0.5
                self.session.add_mask_inputs(self.session.obj_id_to_idx(label), 0, torch.from_numpy(mask)[None, None])
            self.session.obj_with_new_inputs = ids
        pixels = (cv2.resize(rgb, self.size, interpolation=cv2.INTER_AREA) / np.float32(255) - MEAN) / STD
        output = self.model(self.session, frame=torch.from_numpy(pixels).permute(2, 0, 1))
        logits = torch.nn.functional.interpolate(output.pred_masks.float(), rgb.shape[:2], mode="bilinear")[:, 0]
        best, row = (value.cpu().numpy() for value in logits.max(0))
        return np.where(best > 0, np.uint8(output.object_ids)[row], 0).astype(np.uint8)
