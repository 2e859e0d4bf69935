"""Scene mode on real weights, at a small size."""

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.models import resnet50

from benchmarks.common import save, write_video
from benchmarks.scenes import load
from segcast import Control, InputError, Mark, Rle, Segmenter
from segcast.engine import backbones
from segcast.engine.cycle import CycleSelect
from segcast.engine.profile import Profile
from segcast.prompters import cycle_select
from segcast.prompters.geometry import dice
from segcast.prompters.scope import field_of_view
from segcast.wire import requests
from tests.helpers import go_to, idle, segcast, viewing

SMALL = "[scene]\nwidth = 336\nheight = 196\nviews = 8\n"


def picture(seed, discs=(), bars=()):
    """Mottled red tissue, with yellow discs (class 1) and grey bars (class 2)."""
    import cv2

    random, labels = np.random.default_rng(seed), np.zeros((240, 400), np.uint8)
    for centre in discs:
        cv2.circle(labels, centre, 42, 1, -1)
    for ends in bars:
        cv2.line(labels, *ends, 2, 30)
    mottle = cv2.resize(random.normal(1, 0.12, (30, 50)), (400, 240), interpolation=cv2.INTER_CUBIC)
    rgb = (
        np.array([(150, 50, 50), (230, 200, 80), (120, 125, 135)])[labels] * np.where(labels == 2, 1, mottle)[..., None]
    )
    return rgb.clip(0, 255).astype(np.uint8), labels


REFERENCE = picture(0, [(110, 120)], [((399, 30), (250, 140))])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds a reference, and the profile that `segcast fit` made of it."""
    folder = tmp_path_factory.mktemp("scene")
    (folder / "small.toml").write_text(SMALL)
    Image.fromarray(REFERENCE[0]).save(folder / "reference.png")
    save(REFERENCE[1], folder / "mask.png")
    arguments = [
        "--reference",
        "reference.png",
        "--annotation",
        "mask.png",
        "--config",
        "small.toml",
        "--out",
        "profile",
    ]
    assert segcast("fit", *arguments, cwd=folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def loaded_scene(folder):
    return Segmenter("surgery", folder / "small.toml")


@pytest.fixture
def scene(loaded_scene, folder):
    loaded_scene.reset()
    loaded_scene.use(folder / "profile")
    return loaded_scene


def test_several_instances_are_found_and_an_absent_class_is_not(scene):
    rgb, truth = picture(1, [(80, 70), (300, 170)])
    result = scene.step(rgb)
    assert dice(result.labels == 1, truth == 1) > 0.9
    assert [found.state for found in result.objects] == ["tracked", "lost"]


def test_the_scopes_border_is_left_out(scene):
    rgb, truth = picture(2, [(190, 80)], [((399, 200), (230, 180))])
    border = np.hypot(*(np.mgrid[:240, :400] - [[[120]], [[200]]])) > 160
    rgb[border], truth[border] = 12, 0
    assert dice(field_of_view(rgb), ~border) > 0.99
    labels = scene.step(rgb).labels
    assert labels[border].astype(bool).sum() < 100 and dice(labels == 2, truth == 2) > 0.8


def test_black_and_foreign_frames_give_no_anatomy(scene):
    from matplotlib.cbook import get_sample_data
    from pydicom import examples

    portrait = np.array(Image.open(get_sample_data("grace_hopper.jpg")))
    for rgb in (np.zeros((240, 400, 3), np.uint8), portrait, examples.rgb_color.pixel_array):
        assert not scene.step(rgb).labels.any()


def test_a_folders_images_are_independent_and_name_their_masks(folder, scene, endpoint, tmp_path):
    (tmp_path / "in").mkdir()
    stills = {"b10": picture(3, [(200, 120)]), "b2": picture(3, [(230, 120)])}
    for name, (rgb, _) in stills.items():
        Image.fromarray(rgb).save(tmp_path / f"in/{name}.png")
    options = ["--preset", "surgery", "--profile", "profile", "--config", "small.toml", "--publish", endpoint]
    assert segcast("run", tmp_path / "in", *options, "--out", tmp_path / "out", cwd=folder).returncode == 0
    assert np.array_equal(Image.open(tmp_path / "out/masks/b10.png"), scene.step(stills["b10"][0]).labels)


def test_a_damaged_or_foreign_profile_is_refused(folder, scene, tmp_path):
    data = (folder / "profile").read_bytes()
    for damaged in (data[:-50], data[:-50] + bytes(50), b"text"):
        (tmp_path / "profile").write_bytes(damaged)
        with pytest.raises(InputError, match="damaged"):
            scene.use(tmp_path / "profile")
    import msgspec

    profile = Profile.load(folder / "profile")
    profile.header = msgspec.structs.replace(profile.header, backbone="timm/resnet50")
    with pytest.raises(InputError, match="for the backbone timm/resnet50"):
        scene.use(profile)


def test_a_place_that_matches_back_outside_the_class_is_penalised():
    torch.manual_seed(0)
    reference, shares = torch.randn(1, 32, 4, 4), torch.zeros(1, 1, 4, 4)
    shares[..., :2] = 1
    matcher = CycleSelect(32, 1, scales=1, cycle_penalty=0.0)
    plain = matcher(reference.flip(3), reference, shares)[0]
    matcher.cycle_penalty = 0.5
    torch.testing.assert_close(plain - matcher(reference.flip(3), reference, shares)[0], 0.5 * shares[0])


def test_negatives_are_the_best_matches_of_the_lowest_cluster():
    similarity = np.array([[0.9, 0.95, 0.5, 0.45, 0.1, 0.0, 0.05, 0.02]], np.float32)
    everywhere = np.ones(similarity.shape, bool)
    points = cycle_select.prompt(similarity, everywhere, everywhere, 2)
    assert [(int(8 * x), kind) for x, _, kind in points[:-1]] == [(1, 1), (0, 1), (4, 0), (6, 0)]


def test_a_users_resnet_checkpoint_loads_however_it_is_wrapped(tmp_path):
    model = resnet50()
    torch.save(
        {"epoch": 3, "state_dict": {f"module.encoder_q.{k}": v for k, v in model.state_dict().items()}},
        tmp_path / "moco.pth",
    )
    stage = backbones.load(str(tmp_path / "moco.pth"), (112, 112))
    assert stage.module.stages[2][2].conv3.weight.equal(model.layer4[2].conv3.weight)
    save_file({"weight": torch.ones(1)}, tmp_path / "other.safetensors")
    with pytest.raises(InputError, match="ResNet-50"):
        backbones.load(str(tmp_path / "other.safetensors"), (112, 112))


def test_one_operation_teaches_another_its_tools(scene, shared):
    data = shared / "data/endoscapes"
    scene.teach([load(data / "references/masks/100_32425.png")])
    rgb, truth = load(data / "queries/masks/126_11550.png")
    assert dice(scene.step(rgb).labels == 6, truth == 6) > 0.7


def test_a_saved_profile_takes_another_picture_and_another_class(folder, scene, tmp_path):
    rgb, truth = picture(4, [(300, 120)])
    rgb[40:120, 40:140], truth[40:120, 40:140] = (40, 160, 60), 3
    Image.fromarray(rgb).save(tmp_path / "more.png")
    save(truth, tmp_path / "more-mask.png")
    options = ["--profile", "profile", "--config", "small.toml", "--names", "1=fat,3=swab"]
    assert segcast("fit", "--library", tmp_path, *options, "--out", tmp_path / "new", cwd=folder).returncode == 0
    scene.use(tmp_path / "new")
    rgb, truth = picture(5, [(80, 70)], [((399, 200), (230, 180))])
    rgb[20:100, 250:350], truth[20:100, 250:350] = (40, 160, 60), 3
    result = scene.step(rgb)
    assert [found.name for found in result.objects] == ["fat", "object 2", "swab"]
    assert min(dice(result.labels == label, truth == label) for label in (1, 2, 3)) > 0.8


def test_a_run_from_a_profile_learns_a_correction_and_saves_it(folder, scene, endpoint, tmp_path):
    rgb, truth = picture(6, [(200, 120)])
    video, control = write_video(tmp_path / "a.mp4", [rgb] * 3), Control(endpoint)
    with viewing(video, scene, endpoint, tmp_path / "out", profile=folder / "profile"):
        control.correct(go_to(control, 1), Mark(1, mask=Rle.of(truth)))
        control.send(requests.Learn())
        idle(control)
    assert len(Profile.load(tmp_path / "out/profile.safetensors").references) == 2
    with viewing(video, scene, endpoint, tmp_path / "out", profile=folder / "profile") as loop:
        assert len(loop.session.models.model.profile.references) == 2 and [*loop.drawings.frames] == [1]


def test_a_batch_runs_from_a_profile_and_frames_are_chosen_across_its_clips(folder, tmp_path):
    (clips := tmp_path / "clips").mkdir()
    frames = {"bars": picture(7, bars=[((0, 30), (250, 140))]), "discs": picture(8, [(90, 80), (290, 150)])}
    for name, (rgb, _) in frames.items():
        write_video(clips / f"{name}.mp4", [0 * rgb, rgb, rgb])
    common = ["--config", folder / "small.toml", "--out"]
    assert segcast("batch", clips, "--profile", folder / "profile", *common, tmp_path / "out").returncode == 0
    labels = np.array(Image.open(tmp_path / "out/clips/discs/masks/000002.png"))
    assert dice(labels == 1, frames["discs"][1] == 1) > 0.9
    assert segcast("choose", clips, "--count", 2, *common, tmp_path / "next").returncode == 0
    chosen = sorted(file.name.split("-")[0] for file in (tmp_path / "next").iterdir())
    assert chosen == ["bars", "discs"] and not [*tmp_path.glob("next/*-000000.png")]
