import numpy as np
import pytest
import torch

from benchmarks import peer
from segcast import InputError
from segcast.configs import ModelSettings
from segcast.engine import afc, fitting, sam1, weights
from segcast.engine.building import load_network
from segcast.engine.network import afc_stage
from segcast.engine.sam import Query
from segcast.engine.stage import Eager
from segcast.phantom import Phantom
from segcast.prompters.geometry import dice, resize
from segcast.prompters.self_prompts import NO_POINTS


def test_our_stages_track_as_transformers_does():
    """At 224 px Hiera's windows need no change, so the two compute the same thing."""
    phantom, theirs = Phantom((224, 224)), peer.Peer(peer.load(224))
    sam = load_network(ModelSettings(size=224, memory_frames=2)).on(Eager())
    rgb, labels = phantom.frame(0)
    theirs.step(rgb, labels)
    mask, features = labels.astype(np.float32), sam.encode(rgb)
    (answer,) = sam.segment(features, [Query(NO_POINTS, 20 * resize(mask, (56, 56)) - 10)])
    memories = sam.encode_memory(features, mask[None], [answer.pointers[0]])
    for index in (4, 8):
        rgb = phantom.frame(index)[0]
        features, expected = sam.encode(rgb), theirs.step(rgb)
        (answer,) = sam.segment(features, [Query(NO_POINTS, None, tuple(memories))])
        best = 1 + answer.ious[1:].argmax()
        logits = resize(answer.logits[best], (224, 224))
        memories[1:] = sam.encode_memory(features, 1 / (1 + np.exp(-logits[None])), [answer.pointers[best]])
    assert dice(logits > 0, expected > 0) > 0.995


def test_afc_is_the_identity_until_it_is_fitted():
    coarse, features, support, mask, _ = afc_stage(8).examples(2)
    assert afc.corrected(coarse, features, support, mask, torch.tensor(afc.identity())[None], torch).equal(features)


def test_afc_matches_the_papers_equations():
    coarse, support = torch.randn(2, 1, 256, 4, 4)
    mask = torch.zeros(1, 1, 4, 4)
    mask[..., 1, 2] = mask[..., 3, 0] = 1
    inside = support[0, :, [1, 3], [2, 0]]
    similarity, prototype = afc.similarity(coarse, support, mask, torch), afc.prototype(support, mask)
    cosines = torch.cosine_similarity(coarse[0].flatten(1)[:, None], inside[..., None], dim=0)
    torch.testing.assert_close(similarity[0, 0], cosines.amax(0).clamp(min=0))
    torch.testing.assert_close(prototype[0, :, 0], inside.sum(1) / (2 + 5e-4))


def test_self_correction_is_the_softened_kl_divergence():
    logits, previous = torch.randn(1, 5, 5), torch.randn(5, 5)
    q, p = (torch.distributions.Bernoulli(logits=x / 2) for x in (previous, logits[0]))
    torch.testing.assert_close(
        fitting.self_correction(logits, previous), 4 * torch.distributions.kl_divergence(q, p).mean()
    )


def test_a_checkpoint_in_segment_anythings_layout_loads_at_another_size(tmp_path):
    original = sam1.load(weights.fetch("sam-vit-base"), 1024).state_dict()
    torch.save(original, tmp_path / "medsam.pth")
    loaded = sam1.load(tmp_path / "medsam.pth", 512).state_dict()
    assert loaded["image_encoder.pos_embed"].shape == (1, 32, 32, 768)
    assert loaded["mask_decoder.iou_token.weight"].equal(original["mask_decoder.iou_token.weight"])


def test_a_checkpoint_that_would_run_code_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": Touch()}, tmp_path / "odd.pth")
    with pytest.raises(InputError, match="plain SAM ViT-B weights"):
        sam1.load(tmp_path / "odd.pth", 256)
    assert not (tmp_path / "ran").exists()
