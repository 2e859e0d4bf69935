"""Measures how much more each object shrank or grew between two pictures than optical flow found.

Flow follows speckle. Along a faint wall, or under clutter, the speckle stands still or decorrelates, so flow reports
too little motion. The scale change is therefore fitted again to the blurred brightness in a band around the outline,
with each pixel weighted by how much it is seen to move. Lengths are in pixels of the flow grid.
"""

import cv2
import numpy as np

from segcast.prompters.geometry import pixel_grid, sdf_of, warp_image

STRIDE = 2
"""The pictures are downsampled by this factor, which saves time and loses little that the blur would keep."""
BLUR_PX = 3.2
"""The blur's sigma, for a picture that was not enlarged. It must be wider than speckle, or the fit follows that too."""
BAND_DEPTH_PX, BAND_SIGMA_PX = 3.5, 5.0
"""The band is a Gaussian with this centre inside the outline and this sigma, since a wall's inner edge moves most."""
MOTION_SIGMA_PX = 6.0
"""The sigma over which the frame difference is averaged to weight a pixel. Static clutter then counts for little."""
NEIGHBOUR_PX = 8.0
"""An object's weight falls to 1/e this far outside it, so that neighbours' scale changes blend without a seam."""
LAYER_SHARE = 0.015
"""An object whose greatest depth, squared, is under this share of its area is a layer, and must keep its length."""
GRADIENT_FLOOR = 0.3
"""In (grey levels per pixel) squared. Added to each squared gradient, it keeps the weight of flat regions finite."""
SQRT_LUT = (255 * np.sqrt(np.arange(256) / 255)).astype(np.float32)
"""A square root of the grey levels, so that a faint wall counts nearly as much as a bright one."""
MAX_SHARE = 0.5
"""The correction is at most this share of flow's own scale change. A passing valve would else count as contraction,
which inflates a weak heart that rocks more than it shrinks."""


def missed_scale_change(
    before: np.ndarray, after: np.ndarray, labels: np.ndarray, warp: np.ndarray, upscale: float
) -> np.ndarray:
    """The correction to add to `warp`, for objects labelled on the first picture. Both were enlarged by `upscale`."""
    first, second = (_blur(_downsample(cv2.LUT(grey, SQRT_LUT)), BLUR_PX * upscale) for grey in (before, after))
    small = _downsample(warp) / STRIDE
    aligned = warp_image(first, small)
    planes = [cv2.Sobel(aligned + second, -1, *order, scale=1 / (16 * STRIDE)) for order in ((1, 0), (0, 1))]
    gradients = np.dstack(planes)
    energy = gradients[..., 0] ** 2 + gradients[..., 1] ** 2
    motion = _blur((first - second) ** 2, MOTION_SIGMA_PX) / (_blur(energy, MOTION_SIGMA_PX) + GRADIENT_FLOOR) + 0.01
    weights, residuals = np.sqrt(motion / (energy + GRADIENT_FLOOR)), second - aligned

    # Per pixel, sums over the objects, weighted by nearness: the scale change, its x and y offset at the origin, and 1.
    sums = np.zeros((4, *first.shape), np.float32)
    labels = cv2.resize(labels, first.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    for label in np.flatnonzero(np.bincount(labels.ravel())[1:]) + 1:
        sdf = STRIDE * warp_image(sdf_of(labels == label, 12), small)
        moments = cv2.moments(np.uint8(sdf > 0))
        if not moments["m00"] or sdf.max() ** 2 < LAYER_SHARE * STRIDE**2 * moments["m00"]:
            continue
        centre = STRIDE * np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        band = np.flatnonzero(abs(sdf - BAND_DEPTH_PX) < 2 * BAND_SIGMA_PX)
        images = STRIDE * pixel_grid(first.shape), gradients, small
        points, gradient, steps = (image.reshape(-1, 2).take(band, 0) for image in images)
        offsets = points - centre
        # Weighted least squares for the scale change, and for a shift, which would otherwise be mistaken for one.
        jacobian = np.array([np.einsum("pk,pk->p", offsets, gradient), *gradient.T])
        band_weights = np.exp(-0.5 * ((sdf.take(band) - BAND_DEPTH_PX) / BAND_SIGMA_PX) ** 2)
        weighted = jacobian * (weights.take(band) * band_weights)
        change = np.linalg.solve(weighted @ jacobian.T + 1e-3 * np.eye(3), weighted @ residuals.take(band))[0]
        limit = MAX_SHARE * STRIDE * abs((offsets * (steps - steps.mean(0))).sum()) / ((offsets**2).sum() + 1e-9)
        change = np.clip(change, -limit, limit)
        nearness = np.exp(np.minimum(sdf, 0) / NEIGHBOUR_PX)
        sums += np.array([change, *(-change * centre), 1], np.float32)[:, None, None] * nearness
    added = sums[0, ..., None] * STRIDE * pixel_grid(first.shape) + np.moveaxis(sums[1:3], 0, 2)
    return cv2.resize(added / (sums[3, ..., None] + np.float32(1e-9)), warp.shape[1::-1])


def _downsample(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=1 / STRIDE, fy=1 / STRIDE, interpolation=cv2.INTER_AREA)


def _blur(image: np.ndarray, sigma_px: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma_px / STRIDE)
