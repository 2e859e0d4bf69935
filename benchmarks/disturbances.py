"""What scanners, towers and hands do to a recording, imitated on a trial of one object."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from benchmarks import common
from benchmarks.trials import Trial
from segcast.prompters.geometry import Window, fitted, resize, sdf_of

FRAMES, START = 30, 10
"""A disturbed trial's length, and the frame on which the trouble starts."""
OTHER_TISSUE = {"echo": "carotid", "carotid": "nerve", "polyp": "cholec"}
FADE_FRAMES, GONE_S = 4, 2.0
"""The target stays away for several answers, which is long enough for the tracker to learn something else."""
RIM = 0.3
"""What goes with a target that fades alone, as a share of its width: a vessel's wall is part of its look."""

Change = Callable[[int, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def changed(trial: Trial, frames: range, change: Change) -> Trial:
    """With `change(number, rgb, truth)` applied to a copy of each of these frames."""
    pairs = [
        change(at, rgb.copy(), trial.truths[at]) if at in frames else (rgb, trial.truths[at])
        for at, rgb in enumerate(trial.frames)
    ]
    pictures, truths = zip(*pairs, strict=True)
    return replace(trial, frames=[*map(np.ascontiguousarray, pictures)], truths=dict(enumerate(truths)))


def later(trial: Trial) -> range:
    return range(START, len(trial.frames))


def doppler(trial: Trial, on: bool = True) -> Trial:
    """Red and blue flow fills most of the target, and spills over its edge."""

    def paint(at: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        speed = resize(np.random.default_rng(at // 2).standard_normal((16, 16), np.float32), truth.shape)
        flowing, fast = (sdf_of(truth > 0) > -2) & (abs(speed) > 0.25), np.clip(abs(speed) / 2, 0, 1)
        red = np.dstack([130 + 125 * fast, 200 * fast**2, 20 * fast])
        rgb[flowing] = np.where(speed[..., None] > 0, red, red[..., ::-1])[flowing]
        return rgb, truth

    return changed(trial, later(trial) if on else range(START), paint)


def calipers(trial: Trial, colour: tuple[int, int, int] = (0, 255, 255)) -> Trial:
    """The target is marked under two dotted calipers and their readings, which then go."""

    def paint(_: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, width, height = Window.around(truth)
        for ends in (((x, y), (x + width, y + height)), ((x, y + height // 2), (x + width, y + height // 2))):
            for end in ends:
                cv2.drawMarker(rgb, end, colour, cv2.MARKER_TILTED_CROSS, 12, 2)
            for dot in np.linspace(*ends, 16).astype(int).tolist():
                cv2.circle(rgb, dot, 1, colour, -1)
        return cv2.putText(rgb, "D1 0.62 cm", (x, y + height // 3), 0, 0.45, colour), truth

    return changed(trial, range(1), paint)


def trace(trial: Trial) -> Trial:
    """A green ECG scrolls across the target."""
    _, top, _, height = Window.around(trial.truths[0])

    def paint(at: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = np.arange(rgb.shape[1])
        y = top + height * (0.6 - 0.5 * np.sin((x + 9 * at) / 25) ** 15)
        return cv2.polylines(rgb, [np.int32(np.c_[x, y])], False, (40, 230, 90), 2), truth

    return changed(trial, later(trial), paint)


def flip(trial: Trial, axis: int = 1) -> Trial:
    return changed(trial, later(trial), lambda _, rgb, truth: (np.flip(rgb, axis), np.flip(truth, axis)))


def zoom(trial: Trial, factor: float = 0.8) -> Trial:
    """A step in depth, about the middle of the top edge, or in zoom, about the target."""
    (height, width), (x, y, across, down) = trial.truths[0].shape, Window.around(trial.truths[START])
    matrix = cv2.getRotationMatrix2D((width / 2, 0) if factor < 1 else (x + across / 2, y + down / 2), 0, factor)
    move = partial(cv2.warpAffine, M=matrix, dsize=(width, height))
    return changed(trial, later(trial), lambda _, rgb, truth: (move(rgb), move(truth, flags=cv2.INTER_NEAREST)))


def narrow_band(trial: Trial) -> Trial:
    """No red light: the green band is shown as red, and the blue as green and blue, with more contrast."""

    def relight(_: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bands = cv2.transform(rgb, np.array([[0, 0.95, 0], [0, 0.35, 0.95], [0, 0.15, 0.95]]))
        return np.uint8(255 * (bands / 255) ** 1.15), truth

    return changed(trial, later(trial), relight)


def instrument(trial: Trial) -> Trial:
    """A steel shaft sweeps over the target from left to right. What it hides is no part of the truth."""

    def cover(at: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        y, x = np.mgrid[: len(truth), : truth.shape[1]] / truth.shape[1]
        across = (x + 0.3 * y - 1.3 * (at - START) / 12) / 0.07
        shaft = abs(across) < 1
        rgb[shaft] = (50 + 140 * np.exp(-6 * (across[shaft, None] - 0.3) ** 2)) * (0.95, 1, 1.05)
        return rgb, truth * ~shaft

    return changed(trial, range(START, START + 13), cover)


def small_on_a_screen(trial: Trial) -> Trial:
    """The picture is 220 px wide on a dark 720p screen, with a line of text."""
    size = fitted(trial.truths[0].shape, 220)
    margins = (300, 420 - size[0]), (700, 580 - size[1])

    def place(_: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        screen = np.pad(resize(rgb, size), (*margins, (0, 0)), constant_values=12)
        cv2.putText(screen, "Theatre 2   ID 0000", (20, 40), 0, 0.8, (220, 220, 220), 2)
        return screen, np.pad(np.uint8(resize(np.float32(truth), size) > 0.5), margins)

    return changed(trial, range(len(trial.frames)), place)


def entering(trial: Trial) -> Trial:
    """The target is marked when a third of it is in view, at the nearest edge. The rest follows in three frames."""
    x, y, across, down = Window.around(trial.truths[0])
    (height, width), seen_x, seen_y = trial.truths[0].shape, across / 3, down / 3
    shifts = (width - x - seen_x, 0), (seen_x - x - across, 0), (0, height - y - seen_y), (0, seen_y - y - down)
    shift = np.array(min(shifts, key=np.linalg.norm))
    step = abs(np.sign(shift) @ (across, down)) / 4 / np.linalg.norm(shift)

    def pan(at: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matrix = np.c_[np.eye(2), (shift * max(0, 1 - at * step)).round()]
        return cv2.warpAffine(rgb, matrix, (width, height)), cv2.warpAffine(truth, matrix, (width, height))

    return changed(trial, range(len(trial.frames)), pan)


def squeeze(trial: Trial) -> Trial:
    """The target is pressed to a sixth of its height in ten frames, and the tissue below it moves up."""

    def press(at: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (_, top, _, height), share = Window.around(truth), np.interp(at, (START, START + 10), (1, 1 / 6))
        y, x = np.mgrid[: len(truth), : truth.shape[1]].astype(np.float32)
        y += np.clip(y - top, 0, share * height) * (1 / share - 1)
        return cv2.remap(rgb, x, y, cv2.INTER_LINEAR), cv2.remap(truth, x, y, cv2.INTER_NEAREST)

    return changed(trial, later(trial), press)


def fade(trial: Trial, into: str = "local") -> Trial:
    """The target goes and comes back. It is left unlabelled while it is only partly there.

    A grabber's noise gives the empty place a texture, which makes it look more like tissue.
    """
    ramp = np.arange(1, FADE_FRAMES + 1) / (FADE_FRAMES + 1)
    shares = np.r_[np.zeros(START - FADE_FRAMES), ramp, np.ones(round(GONE_S * trial.fps)), ramp[::-1]]
    trial, instead = trial.looped(len(shares) + START), replacement(trial, into)

    def mix(at: int, rgb: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mixed = cv2.addWeighted(rgb, 1 - shares[at], instead(at, rgb, truth), shares[at], 0)
        return common.noisy(mixed, np.random.default_rng(at), 2), truth * (shares[at] < 1)

    faded = changed(trial, range(len(shares)), mix)
    partly = np.flatnonzero((shares > 0) & (shares < 1))
    return replace(faded, truths={at: truth for at, truth in faded.truths.items() if at not in partly})


def replacement(trial: Trial, into: str) -> Callable[[int, np.ndarray, np.ndarray], np.ndarray]:
    """What a frame fades to: `dark`, `other` tissue, or `local`, which is itself with the target painted over."""
    if into == "other":
        others = common.load(common.clips(trial.clip.parent.parent / OTHER_TISSUE[trial.clip.parent.name])[0])[0]
        return lambda at, rgb, _: resize(others[at // 3 % len(others)], rgb.shape)
    return lambda _, rgb, truth: np.zeros_like(rgb) if into == "dark" or not truth.any() else painted_over(rgb, truth)


def painted_over(rgb: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """With the object and its rim filled in from the tissue around them."""
    small, box = fitted(truth.shape, 96), Window.around(truth)
    cover = sdf_of(truth > 0, 100) + RIM * min(box.width, box.height)
    filled = cv2.inpaint(resize(rgb, small), np.uint8(resize(cover, small) > 0), 5, cv2.INPAINT_TELEA)
    share = np.clip(cover / 10 + 0.5, 0, 1)
    return cv2.blendLinear(rgb, resize(filled, truth.shape), 1 - share, share)


FADES = {f"fade: {into}": partial(fade, into=into) for into in ("dark", "other", "local")}
SCANNER = {
    "Doppler on": doppler,
    "Doppler off": partial(doppler, on=False),
    "calipers": calipers,
    "white calipers": partial(calipers, colour=(255, 255, 255)),
    "trace": trace,
    "flip": flip,
    "upside down": partial(flip, axis=0),
    "deeper": zoom,
    "zoom": partial(zoom, factor=1.4),
    "small": small_on_a_screen,
}
BY_SUITE: dict[str, dict[str, Callable[[Trial], Trial]]] = {
    "echo": SCANNER | FADES,
    "carotid": SCANNER | FADES | {"squeeze": squeeze},
    "polyp": FADES
    | {"narrow band": narrow_band, "instrument": instrument, "small": small_on_a_screen, "zoom": SCANNER["zoom"]}
    | {"entering": entering},
}


def disturbed(trial: Trial, kind: str, fps: float = 15) -> Trial:
    """A faster clip keeps every Nth frame, so that each trial spans at least two seconds."""
    looped = trial.looped((step := max(1, round(trial.fps / fps))) * FRAMES)
    thinned = replace(looped.played(range(0, step * FRAMES, step), kind), fps=trial.fps / step)
    return BY_SUITE[trial.clip.parent.name][kind](thinned)
