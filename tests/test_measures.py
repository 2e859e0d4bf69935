import math

import numpy as np
import pytest

from segcast import InputError, Spacing
from segcast.configs import values
from segcast.measures.shapes import measure

SPACINGS = [Spacing(0.1, 0.1), Spacing(0.1, 0.17)]


def plane(spacing, degrees=0):
    """Millimetres from the point (30, 25), on axes that are turned."""
    rows, columns = np.mgrid[:600, :600] + 0.5
    x, y, turn = columns * spacing.x_mm - 30, rows * spacing.y_mm - 25, math.radians(degrees)
    return x * math.cos(turn) + y * math.sin(turn), y * math.cos(turn) - x * math.sin(turn)


def values_of(mask, spacing):
    found = measure(mask, spacing)
    return found.area, found.perimeter, found.long_axis, found.mean_thickness, found.centroid_x, found.centroid_y


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize(("a", "b", "degrees"), [(8, 8, 0), (20, 11, 0), (20, 11, 33)])
def test_ellipses(spacing, a, b, degrees):
    x, y = plane(spacing, degrees)
    perimeter = math.pi * (3 * (a + b) - math.sqrt((3 * a + b) * (a + 3 * b)))
    expected = math.pi * a * b, perimeter, 2 * a, math.pi * b / 2, 30, 25
    assert values_of((x / a) ** 2 + (y / b) ** 2 <= 1, spacing) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("spacing", SPACINGS)
@pytest.mark.parametrize("degrees", [0, 20, 45, 77])
def test_rectangles(spacing, degrees):
    x, y = plane(spacing, degrees)
    expected = 34 * 13.6, 2 * (34 + 13.6), 34, 13.6, 30, 25
    assert values_of((abs(x) < 17) & (abs(y) < 6.8), spacing) == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("spacing", SPACINGS)
def test_a_bent_band_has_its_own_thickness(spacing):
    x, y = plane(spacing)
    assert measure((abs(np.hypot(x, y) - 20) < 2) & (y > 0), spacing).mean_thickness == pytest.approx(4, rel=0.01)


def test_the_smallest_masks():
    mask = np.zeros((9, 9), bool)
    assert measure(mask) is None
    mask[4, 4] = True
    assert values_of(mask, None) == (1, 4, 1, 1, 4.5, 4.5)


def test_a_change_of_size_voids_the_spacing(segmenter, phantom):
    rgb, labels = phantom.frame(0)
    segmenter.spacing = Spacing(0.5, 0.25)
    assert segmenter.step(rgb, labels).objects[0].measures.area == labels.sum() / 8
    result = segmenter.step(rgb.repeat(2, 0).repeat(2, 1))
    assert (result.spacing, result.objects[0].measures.unit) == (None, "px")


@pytest.mark.parametrize("text", ["0.3x0.25", "0,3 X 0,25", "0.3,0.25", "0.3, 0.25 mm", "0,3;0,25", "0.3 0.25"])
def test_spacings_as_people_type_them(text):
    assert values.spacing(text) == (0.3, 0.25)
    assert values.spacing("0,3") == values.spacing(" .3mm") == (0.3, 0.3)


@pytest.mark.parametrize("text", ["0", "-1", "nan", "0,3,0,25", "wide", ""])
def test_a_bad_spacing_is_refused(text):
    with pytest.raises(InputError, match="millimetres a pixel"):
        values.spacing(text)
