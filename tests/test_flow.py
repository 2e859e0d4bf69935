from itertools import pairwise

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from segcast.phantom import Phantom
from segcast.prompters import flow, geometry
from segcast.prompters.geometry import Window, dice


def followed(frames, labels, undamping=0):
    warp, present = np.zeros((*flow.to_flow_grey(frames[0]).shape, 2), np.float32), labels
    for before, after in pairwise(frames):
        warp = geometry.chain(
            warp, flow.estimate(flow.to_flow_grey(before), flow.to_flow_grey(after), present, undamping).warp
        )
        present = geometry.sdfs_to_labels({1: geometry.warp_sdf(geometry.sdf_of(labels > 0), warp)}, labels.shape)
    return present


@pytest.mark.parametrize("undamping", [0, 1.3])
def test_clean_contraction_is_neither_damped_nor_exaggerated(undamping):
    frames, truths = zip(*map(Phantom().frame, range(16)), strict=True)
    labels = followed(frames, truths[0], undamping)
    assert dice(labels > 0, truths[-1] > 0) > 0.97
    assert truths[-1].sum() / truths[0].sum() < 0.82
    assert labels.sum() / truths[-1].sum() == pytest.approx(1, abs=0.03)


def test_a_jump_beyond_the_pyramid_is_followed():
    (before, labels), (after, truth) = Phantom().frame(0), Phantom().frame(0, shift=(130, 40))
    assert dice(followed([before, after], labels) > 0, truth > 0) > 0.95


def test_the_mask_follows_tissue_under_burnt_in_text_and_borders():
    frames, truths = zip(*map(Phantom().frame, range(14)), strict=True)
    for rgb in frames:
        cv2.putText(rgb, "MI 0.9 TIS", (300, 200), cv2.FONT_HERSHEY_SIMPLEX, 0.8, (255, 255, 255), 2)
        cv2.rectangle(rgb, (0, 0), (639, 479), (0, 0, 0), 120)
    assert dice(followed(frames, truths[0]) > 0, truths[-1] > 0) > 0.94


def test_unrelated_pictures_fail_the_forward_backward_check(phantom):
    rgb, labels = phantom.frame(0)
    noise = np.random.default_rng(0).integers(0, 255, rgb.shape, np.uint8)
    good, bad = (
        flow.estimate(flow.to_flow_grey(rgb), flow.to_flow_grey(x), labels).evidence(1)
        for x in (phantom.frame(1)[0], noise)
    )
    assert good.reliability > 0.9 and good.recognised
    assert bad.reliability < 0.3 and not bad.recognised


def test_an_object_that_comes_in_from_the_edge_leaves_no_trail():
    mask, warp = np.zeros((100, 200), bool), np.full((100, 200, 2), (-2, 0), np.float32)
    mask[40:60, :30] = True
    field = geometry.sdf_of(mask)
    for _ in range(50):
        field = geometry.warp_sdf(field, warp)
    left, _, width, _ = Window.around(field > 0)
    assert left >= 90 and left + width == 130


def test_a_field_moves_by_fractions_of_a_pixel_and_does_not_shrink():
    mask = cv2.circle(np.zeros((100, 200), np.uint8), (40, 50), 20, 1, -1) > 0
    field = geometry.sdf_of(mask)
    for _ in range(400):
        field = geometry.warp_sdf(field, np.full((50, 100, 2), (-0.15, 0), np.float32))
    assert dice(field > 0, np.roll(mask, 120, 1)) > 0.97


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(60, 900), st.integers(60, 900), st.floats(0, 1), st.floats(0, 1))
def test_a_shape_keeps_its_place_through_the_grids(height, width, across, down):
    box = Window(int(across * (width - 40)), int(down * (height - 40)), 40, 40)
    mask = np.zeros((height, width), bool)
    mask[box.slices] = True
    grid = geometry.fitted(mask.shape, 512)
    assert Window.around(geometry.resize(mask.astype(np.float32), grid) > 0) == box.scaled(mask.shape, grid)
    back = geometry.sdfs_to_labels({1: geometry.resize(geometry.sdf_of(mask), grid)}, mask.shape)
    assert Window.around(back) == box
