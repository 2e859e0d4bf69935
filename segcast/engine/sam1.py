"""The first SAM (Kirillov et al., 2023), ViT-B, from segment-anything's modules. It has no memory."""

import pickle
import re
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file
from segment_anything.modeling import ImageEncoderViT, MaskDecoder, PromptEncoder, Sam, TwoWayTransformer
from segment_anything.modeling.common import LayerNorm2d
from segment_anything.modeling.image_encoder import Attention
from torch import Tensor, nn
from torch.nn import functional

from segcast.engine.network import TRACKING_POINTS, Network, Normalise, Prompts, decode_stage
from segcast.engine.stage import Stage
from segcast.errors import InputError

PRESENCE_LOGIT = 10.0
"""The presence logit that every mask is given, since this SAM cannot say that an object is absent."""

HUB_TO_META = {
    r"^vision_encoder\.layers": "image_encoder.blocks",
    r"^vision_encoder": "image_encoder",
    r"patch_embed\.projection": "patch_embed.proj",
    r"neck\.conv1": "neck.0",
    r"neck\.layer_norm1": "neck.1",
    r"neck\.conv2": "neck.2",
    r"neck\.layer_norm2": "neck.3",
    r"mask_embed\.conv1": "mask_downscaling.0",
    r"mask_embed\.layer_norm1": "mask_downscaling.1",
    r"mask_embed\.conv2": "mask_downscaling.3",
    r"mask_embed\.layer_norm2": "mask_downscaling.4",
    r"mask_embed\.conv3": "mask_downscaling.6",
    r"\.point_embed\.": ".point_embeddings.",
    r"^shared_image_embedding\.positional_embedding": "prompt_encoder.pe_layer.positional_encoding_gaussian_matrix",
    r"upscale_conv1": "output_upscaling.0",
    r"upscale_layer_norm": "output_upscaling.1",
    r"upscale_conv2": "output_upscaling.3",
    r"layer_norm": "norm",
    r"(_mlps\.\d|_head)\.layers\.0": r"\1.layers.1",
    r"proj_in": "layers.0",
    r"proj_out": "layers.2",
}
"""Applied in order, these turn transformers' parameter names into segment-anything's."""


def build(size: int, depth: int = 12) -> Sam:
    """ViT-B with untrained weights. segment-anything's own builder is fixed at 1024 px."""
    encoder = ImageEncoderViT(
        img_size=size,
        depth=depth,
        norm_layer=partial(nn.LayerNorm, eps=1e-6),
        use_rel_pos=True,
        window_size=14,
        global_attn_indexes=(2, 5, 8, 11),
    )
    prompts = PromptEncoder(256, (size // 16, size // 16), (size, size), mask_in_chans=16)
    return Sam(encoder, prompts, MaskDecoder(transformer_dim=256, transformer=TwoWayTransformer(2, 256, 8, 2048)))


def load(path: Path, size: int) -> Sam:
    """Loads SAM from the hub's folder, or from a checkpoint such as MedSAM's. No code in a checkpoint is run."""
    sam = build(size)
    try:
        weights = _hub_weights(path) if path.is_dir() else torch.load(path, map_location="cpu", weights_only=True)
        weights = weights.get("model", weights)
        sam.load_state_dict({key: _resize(key, weights[key], wanted) for key, wanted in sam.state_dict().items()})
    except (OSError, EOFError, KeyError, AttributeError, RuntimeError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} does not hold plain SAM ViT-B weights ({type(error).__name__})") from error
    return sam


def _hub_weights(folder: Path) -> dict[str, Tensor]:
    weights = {}
    for key, tensor in load_file(folder / "model.safetensors").items():
        for pattern, replacement in HUB_TO_META.items():
            key = re.sub(pattern, replacement, key)
        weights[key] = tensor
    return weights


def _resize(key: str, trained: Tensor, wanted: Tensor) -> Tensor:
    """Interpolates a position table to our input size. Any other tensor is returned as it is."""
    if key.endswith("pos_embed"):
        resized = functional.interpolate(trained.permute(0, 3, 1, 2), wanted.shape[1:3], mode="bicubic")
        return resized.permute(0, 2, 3, 1)
    if "rel_pos" in key:
        return functional.interpolate(trained.T[None], len(wanted), mode="linear", align_corners=True)[0].T
    return trained


def network(sam: Sam, points: int = TRACKING_POINTS) -> Network:
    for parent in list(sam.modules()):
        for name, child in parent.named_children():
            if isinstance(child, LayerNorm2d):
                setattr(parent, name, ChannelNorm(child))
            elif isinstance(child, Attention):
                setattr(parent, name, GatheredAttention(child))
    sam.eval().requires_grad_(False)
    size = sam.image_encoder.img_size
    encode = Stage("encode", Encoder(sam), ((1, size, size, 3),), heavy=True)
    return Network(size, encode, decode_stage(Decoder(sam), size, points), no_memory=torch.zeros(1, 256, 1, 1))


class ChannelNorm(nn.LayerNorm):
    """Stands in for LayerNorm2d, which squares its input by hand and so overflows in half precision."""

    def __init__(self, original: LayerNorm2d) -> None:
        super().__init__(len(original.weight), original.eps)
        self.weight, self.bias = original.weight, original.bias

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class GatheredAttention(nn.Module):
    """Replaces Attention, which indexes its relative positions on the CPU in each pass, as a CUDA graph cannot."""

    def __init__(self, original: Attention) -> None:
        super().__init__()
        self.qkv, self.proj, self.heads, self.scale = original.qkv, original.proj, original.num_heads, original.scale
        indices = torch.arange((len(original.rel_pos_h) + 1) // 2)
        offsets = indices[:, None] - indices + indices[-1]
        tables = original.rel_pos_h, original.rel_pos_w
        self.rows, self.columns = (nn.Buffer(table.detach()[offsets]) for table in tables)

    def forward(self, tokens: Tensor) -> Tensor:
        """(B, H, W, C), in and out."""
        grid = tokens.shape[1:3]
        queries, keys, values = self.qkv(tokens.flatten(1, 2)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        on_grid = queries.unflatten(2, grid)
        down = torch.einsum("bnhwc,hkc->bnhwk", on_grid, self.rows).flatten(2, 3)
        across = torch.einsum("bnhwc,wkc->bnhwk", on_grid, self.columns).flatten(2, 3)
        logits = queries * self.scale @ keys.transpose(2, 3) + (down[..., None] + across[..., None, :]).flatten(3)
        return self.proj((logits.softmax(-1) @ values).transpose(1, 2).flatten(2)).unflatten(1, grid)


class Encoder(nn.Module):
    def __init__(self, sam: Sam) -> None:
        super().__init__()
        self.normalise, self.encoder = Normalise(), sam.image_encoder

    def forward(self, rgb: Tensor) -> tuple[Tensor]:
        return (self.encoder(self.normalise(rgb)),)


class Decoder(nn.Module):
    """segment-anything's decoder, with features for each object where the original shares one picture's."""

    def __init__(self, sam: Sam) -> None:
        super().__init__()
        self.decoder, original = sam.mask_decoder, sam.prompt_encoder
        kinds = [embedding.weight for embedding in (original.not_a_point_embed, *original.point_embeddings)]
        frequencies = original.pe_layer.positional_encoding_gaussian_matrix
        self.prompts = Prompts(frequencies, kinds, original.mask_downscaling, original.no_mask_embed.weight)
        self.positions = nn.Buffer(original.get_dense_pe().contiguous())

    def forward(self, features: Tensor, points: Tensor, hint: Tensor, hinted: Tensor) -> tuple[Tensor, ...]:
        decoder = self.decoder
        sparse, dense = self.prompts(points, hint, hinted)
        learnt = torch.cat([decoder.iou_token.weight, decoder.mask_tokens.weight]).expand(points.shape[0], -1, -1)
        tokens, image = decoder.transformer(features + dense, self.positions, torch.cat([learnt, sparse], 1))
        image = decoder.output_upscaling(image.transpose(1, 2).unflatten(2, features.shape[2:]))
        filters = torch.stack([mlp(tokens[:, 1 + i]) for i, mlp in enumerate(decoder.output_hypernetworks_mlps)], 1)
        logits = (filters @ image.flatten(2)).unflatten(2, image.shape[2:])
        return logits, decoder.iou_prediction_head(tokens[:, 0]), 0 * hinted + PRESENCE_LOGIT, tokens[:, 1:5]
