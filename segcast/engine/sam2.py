"""SAM 2.1 (Ravi et al., 2024) cut into stages of fixed shape, with no branch on data.

The layers and weights are transformers'. Its streaming session keeps every frame, so segcast has its own memory bank.
Shapes: N objects, S pixels a side, G = S / 16 tokens a side, M remembered frames.
"""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Sam2VideoConfig, Sam2VideoModel
from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoMemoryAttentionLayer, Sam2VideoRoPEAttention

from segcast.engine import nearby
from segcast.engine.network import TRACKING_POINTS, Network, Normalise, Prompts, decode_stage
from segcast.engine.stage import Stage
from segcast.engine.weights import silence_transformers

Turns = tuple[Tensor, Tensor]
"""The cosines and sines of some tokens' rotary position code."""


def configure(config: Sam2VideoConfig, size: int) -> Sam2VideoConfig:
    """Sets a released configuration to another input size.

    Hiera pads its grid to whole attention windows, which at 256 px triples the third stage's tokens. It has no
    relative positions, so the nearest window that divides the grid serves as well and wastes nothing.
    """
    grid = size // 16
    config.image_size = config.prompt_encoder_config.image_size = size
    config.vision_config.backbone_feature_sizes = [[grid * scale] * 2 for scale in (4, 2, 1)]
    config.memory_attention_rope_feat_sizes = [grid, grid]
    backbone = config.vision_config.backbone_config
    *early, trained, _ = backbone.window_size_per_stage
    window = min((side for side in range(2, grid + 1, 2) if grid % side == 0), key=lambda side: abs(side - trained))
    backbone.window_size_per_stage = [*early, window, window // 2]
    return config


def load(folder: Path, size: int) -> Sam2VideoModel:
    silence_transformers()
    return Sam2VideoModel.from_pretrained(folder, config=configure(Sam2VideoConfig.from_pretrained(folder), size))


def network(sam: Sam2VideoModel, memory_frames: int, points: int = TRACKING_POINTS, near: float = 1) -> Network:
    size, grid = sam.image_size, sam.image_size // 16
    sam.eval().requires_grad_(False)
    coarse = ((1, 256, grid, grid),)
    encode = Stage("encode", Encoder(sam), ((1, size, size, 3),), heavy=True)
    decode = decode_stage(Decoder(sam), size, points, (1, 64, 2 * grid, 2 * grid), (1, 32, 4 * grid, 4 * grid))
    no_memory = sam.no_memory_embedding.reshape(1, 256, 1, 1)
    if not memory_frames:
        return Network(size, encode, decode, no_memory)
    kept, cells = (memory_frames, nearby.count_of(near, grid)), grid * grid
    rows = (*kept, 64), (*kept, 3), (memory_frames, 256), (cells, 3), (cells, 2)
    attention = MemoryAttention(sam, memory_frames)
    memory_attention = Stage("memory_attention", attention, coarse, rows, heavy=True, any_length=4)
    memory_encoder = Stage("memory_encoder", MemoryEncoder(sam), coarse, ((1, size, size),), heavy=True)
    return Network(size, encode, decode, no_memory, memory_attention, memory_encoder)


def sine_positions(grid: int, channels: int) -> Tensor:
    """SAM 2's fixed 2-D position code, (G * G, channels)."""
    half = channels // 2
    angles = (torch.arange(1, grid + 1) / (grid + 1e-6) * 2 * torch.pi)[:, None]
    angles = angles / 10000 ** (torch.arange(0, half, 2) / half)
    code = torch.stack([angles.sin(), angles.cos()], -1).flatten(1)
    return torch.cat([code[:, None].expand(-1, grid, -1), code[None].expand(grid, -1, -1)], -1).flatten(0, 1)


class Encoder(nn.Module):
    """RGB (1, S, S, 3) in 0..255 to features at strides 16, 8 and 4."""

    def __init__(self, sam: Sam2VideoModel) -> None:
        super().__init__()
        backbone = sam.vision_encoder.backbone
        self.patch_embed, self.blocks, self.stage_ends = backbone.patch_embed, backbone.blocks, backbone.stage_ends
        self.lateral32, self.lateral16, lateral8, lateral4 = sam.vision_encoder.neck.convs
        self.middle = _compose(lateral8, sam.mask_decoder.conv_s1)
        self.fine = _compose(lateral4, sam.mask_decoder.conv_s0)
        self.positions = nn.Buffer(backbone._get_pos_embed((sam.image_size // 4,) * 2).contiguous())
        self.normalise = Normalise()

    def forward(self, rgb: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        tokens = self.patch_embed(self.normalise(rgb)) + self.positions
        levels = []
        for index, block in enumerate(self.blocks):
            tokens = block(tokens)
            if index in self.stage_ends:
                levels.append(tokens.permute(0, 3, 1, 2))
        coarse = self.lateral16(levels[2]) + functional.interpolate(self.lateral32(levels[3]), scale_factor=2.0)
        return coarse, self.middle(levels[1]), self.fine(levels[0])


def _compose(first: nn.Conv2d, second: nn.Conv2d) -> nn.Conv2d:
    """One 1x1 convolution that does the work of two."""
    both = nn.Conv2d(first.in_channels, second.out_channels, 1).requires_grad_(False)
    assert first.bias is not None
    both.weight.copy_(torch.einsum("omxy,mixy->oixy", second.weight, first.weight))
    both.bias = nn.Parameter(second(first.bias[:, None, None]).flatten(), requires_grad=False)
    return both


class Places(NamedTuple):
    """Of some tokens."""

    turns: Turns
    bias: Tensor
    """(N, 1, K): the logarithm of the number of cells that each stands for."""


class Rotary(nn.Module):
    """A linear projection followed by rotary position encoding (RoPE), which rotates pairs of even and odd channels."""

    def __init__(self, projection: nn.Linear) -> None:
        super().__init__()
        self.halves = nn.ModuleList(nn.Linear(projection.in_features, projection.out_features // 2) for _ in range(2))
        for start, half in enumerate(self.halves.requires_grad_(False)):
            half.load_state_dict({name: values[start::2] for name, values in projection.state_dict().items()})

    def forward(self, tokens: Tensor, turns: Turns) -> Tensor:
        (even, odd), (cos, sin) = (half(tokens) for half in self.halves), turns
        return torch.cat([even * cos - odd * sin, odd * cos + even * sin], -1)

    def without_rope(self, tokens: Tensor) -> Tensor:
        """The projection without RoPE, for object pointers, which have no position in the picture."""
        return torch.cat([half(tokens) for half in self.halves], -1)


class Attention(nn.Module):
    def __init__(self, original: Sam2VideoRoPEAttention) -> None:
        super().__init__()
        self.query, self.key = Rotary(original.q_proj), Rotary(original.k_proj)
        self.value, self.out = original.v_proj, original.o_proj

    def forward(self, tokens: Tensor, turns: Turns, keys: Tensor, bias: Tensor, values: Tensor) -> Tensor:
        """The weights sum to one, so values are mixed before they are projected: a memory has only 64 channels."""
        logits = self.query(tokens, turns) * keys.shape[-1] ** -0.5 @ keys.transpose(1, 2) + bias
        return self.out(self.value(logits.softmax(-1) @ values))


class MemoryAttentionLayer(nn.Module):
    def __init__(self, original: Sam2VideoMemoryAttentionLayer) -> None:
        super().__init__()
        self.within, self.cross = Attention(original.self_attn), Attention(original.cross_attn_image)
        self.within_norm, self.cross_norm = original.layer_norm1, original.layer_norm2
        self.mix = nn.Sequential(original.layer_norm3, original.linear1, nn.ReLU(), original.linear2)

    def forward(
        self, tokens: Tensor, now: Places, memories: Tensor, then: Places, pointers: Tensor, values: Tensor
    ) -> Tensor:
        normed = self.within_norm(tokens)
        tokens = tokens + self.within(normed, now.turns, self.within.key(normed, now.turns), now.bias, normed)
        keys = torch.cat([self.cross.key(memories, then.turns), self.cross.key.without_rope(pointers)], 1)
        tokens = tokens + self.cross(self.cross_norm(tokens), now.turns, keys, then.bias, values)
        return tokens + self.mix(tokens)


class MemoryAttention(nn.Module):
    """Memory attention: conditions a frame's features on what each object looked like.

    Slot 0 of the memory is the annotated frame. The others run from the newest answer to the oldest.
    """

    def __init__(self, sam: Sam2VideoModel, slots: int) -> None:
        super().__init__()
        grid = sam.image_size // 16
        self.layers = nn.ModuleList(MemoryAttentionLayer(layer) for layer in sam.memory_attention.layers)
        self.norm = sam.memory_attention.layer_norm
        self.positions = nn.Buffer(0.1 * sine_positions(grid, 256))
        slot_codes = sam.memory_temporal_positional_encoding[torch.arange(slots) - 1, 0]
        self.memory_positions, self.slot_codes = nn.Buffer(sine_positions(grid, 64)), nn.Buffer(slot_codes.clone())
        rows, columns = torch.meshgrid(torch.arange(grid), torch.arange(grid), indexing="ij")
        turns = torch.stack([columns, rows], -1).reshape(-1, 2, 1) / 10000 ** (torch.arange(64) / 64)
        self.cos, self.sin = nn.Buffer(turns.flatten(1).cos()), nn.Buffer(turns.flatten(1).sin())

        span = sam.config.max_object_pointers_in_encoder - 1
        ages = torch.tensor([slots, *range(1, slots)])[:, None] / span
        angles = ages / 10000 ** (2 * (torch.arange(128) // 2) / 128)
        codes = sam.temporal_positional_encoding_projection_layer(torch.cat([angles.sin(), angles.cos()], -1))
        self.pointer_positions = nn.Buffer(codes.repeat_interleave(4, 0))

    def forward(
        self, coarse: Tensor, memories: Tensor, kept: Tensor, pointers: Tensor, cells: Tensor, stand_ins: Tensor
    ) -> tuple[Tensor]:
        """Gives (N, 256, G, G), from the frame's features (1, 256, G, G).

        `memories` (N, M, K, 64) lie on the cells `kept` (N, M, K, 3), and `pointers` is (N, M, 256). The frame is
        worked on at `cells`, and each other one changes as its stand-in does. See `nearby.Cells`.
        """
        grid, pointers = coarse.shape[2], pointers.reshape(pointers.shape[0], -1, 64)
        then, now = nearby.index_of(kept, grid), nearby.index_of(cells, grid)
        values = torch.cat([memories.flatten(1, 2), pointers], 1)
        memories = (memories + self.memory_positions[then] + self.slot_codes).flatten(1, 2)
        bias, then = functional.pad(kept[..., 2].flatten(1), (0, pointers.shape[1])), then.flatten(1)
        remembered = Places((self.cos[then], self.sin[then]), bias[:, None])
        present = Places((self.cos[now], self.sin[now]), cells[:, None, :, 2])
        whole = coarse[0].flatten(1).T + self.positions
        tokens = before = whole[now]
        for layer in self.layers:
            tokens = layer(tokens, present, memories, remembered, pointers + self.pointer_positions, values)
        changes = (tokens - before).gather(1, nearby.index_of(stand_ins, grid)[..., None].expand(-1, -1, 256))
        return (self.norm(whole + changes).transpose(1, 2).unflatten(2, coarse.shape[2:]),)


class Decoder(nn.Module):
    """Features and prompts to SAM's four candidate masks for each object."""

    def __init__(self, sam: Sam2VideoModel) -> None:
        super().__init__()
        self.decoder, self.pointer, original = sam.mask_decoder, sam.object_pointer_proj, sam.prompt_encoder
        kinds = [original.not_a_point_embed.weight, original.point_embed.weight]
        frequencies = original.shared_embedding.positional_embedding
        self.prompts = Prompts(frequencies, kinds, original.mask_embed, original.no_mask_embed.weight)
        self.positions = nn.Buffer(sam.get_image_wide_positional_embeddings().contiguous())

    def forward(
        self, middle: Tensor, fine: Tensor, features: Tensor, points: Tensor, hint: Tensor, hinted: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        decoder = self.decoder
        sparse, dense = self.prompts(points, hint, hinted)
        learnt = torch.cat([decoder.obj_score_token.weight, decoder.iou_token.weight, decoder.mask_tokens.weight])
        tokens = torch.cat([learnt.expand(points.shape[0], -1, -1), sparse], 1)[:, None]
        tokens, image = decoder.transformer(tokens, features + dense, self.positions, attention_similarity=None)
        tokens, image = tokens[:, 0], image[:, 0].transpose(1, 2).unflatten(2, features.shape[2:])

        image = functional.gelu(decoder.upscale_layer_norm(decoder.upscale_conv1(image) + middle))
        image = functional.gelu(decoder.upscale_conv2(image) + fine)
        filters = torch.stack([mlp(tokens[:, 2 + i]) for i, mlp in enumerate(decoder.output_hypernetworks_mlps)], 1)
        logits = (filters @ image.flatten(2)).unflatten(2, image.shape[2:])
        presence = decoder.pred_obj_score_head(tokens[:, 0])[:, 0]
        return logits, decoder.iou_prediction_head(tokens[:, 1]), presence, self.pointer(tokens[:, 2:6])


class MemoryEncoder(nn.Module):
    """A frame's features (1, 256, G, G) and masks (N, 1, S, S) in 0..1 to memories (N, G * G, 64)."""

    def __init__(self, sam: Sam2VideoModel) -> None:
        super().__init__()
        self.encoder = sam.memory_encoder
        self.scale, self.bias = sam.config.sigmoid_scale_for_mem_enc, sam.config.sigmoid_bias_for_mem_enc

    def forward(self, coarse: Tensor, masks: Tensor) -> tuple[Tensor]:
        encoder = self.encoder
        mixed = encoder.feature_projection(coarse) + encoder.mask_downsampler(masks * self.scale + self.bias)
        return (encoder.projection(encoder.memory_fuser(mixed)).flatten(2).transpose(1, 2),)
