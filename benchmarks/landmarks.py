"""Follows drawn landmarks through an undo and through what hides them, on clips that are played there and back.

The landmarks and their truth are those of `benchmarks.points`.
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import cv2
import numpy as np

from benchmarks import common
from benchmarks.points import CURVE, FAR, NEAR, marked
from segcast import Segmenter
from segcast.project.session import Changes
from segcast.prompters import lines
from segcast.prompters.geometry import regridded_points, resize
from segcast.stream.sources import open_source
from segcast.tracking.edits import Restore
from segcast.tracking.picture import Picture
from segcast.tracking.track import Keyframe
from segcast.tracking.tracker import NewFrame, Tracker

SUITES = "echo", "carotid", "tongue", "nerve", "polyp", "cholec"
EVENTS = "nothing", "undo", "blackout", "other scene", "covered"
LONGEST, EVENT_FRAMES = 80, 5


def frames_of(clip: Path, count: int = LONGEST) -> list[np.ndarray]:
    return [frame.rgb for frame in islice(open_source(str(clip / "video.mp4")).frames(0), count)]


def truths_of(clip: Path) -> dict[int, np.ndarray]:
    """The landmarks (L, 2) on each labelled frame that shows their object."""
    curves, truths = json.loads((clip / "clip.json").read_text()).get("curves"), {}
    for at in (at for at in (map(int, curves) if curves else common.labelled(clip)) if at < LONGEST):
        with suppress(KeyError):
            truths[at] = np.array([point for label, (point, *_) in marked(clip, at).points.items() if label != CURVE])
    return truths


def played(clip: Path) -> list[tuple[Picture, np.ndarray | None]]:
    """Each picture, with fresh noise so that none comes twice, and its true landmarks."""
    frames, truths, noise = frames_of(clip), truths_of(clip), np.random.default_rng(0)
    order = [*common.there_and_back(len(frames)), 0]
    return [(Picture(common.noisy(frames[at], noise), n / 30), truths.get(at)) for n, at in enumerate(order)]


def hidden(picture: Picture, event: str, other: np.ndarray, points: np.ndarray) -> Picture:
    """What is covered is the landmarks' own surroundings, by the other scene."""
    other, covered = resize(other, picture.size), np.zeros(picture.size, np.uint8)
    for point in points.astype(int).tolist():
        cv2.circle(covered, point, round(FAR * max(picture.size)), 1, -1)
    shown = {"blackout": 0 * other, "other scene": other, "covered": np.where(covered[..., None], other, picture.rgb)}
    return Picture(shown.get(event, picture.rgb), picture.clock_s)


def errors(
    segmenter: Segmenter, feed: list[tuple[Picture, np.ndarray | None]], event: str, other: np.ndarray
) -> Iterator[np.ndarray]:
    """On each labelled frame after the event, as shares of the picture's side. A landmark that is not shown has NaN."""
    tracker, start = Tracker(segmenter.models.student, segmenter.settings), len(feed) // 4
    then, points = tracker.present, np.empty((0, 2))
    for number, (picture, truth) in enumerate(feed):
        points, size, changes = points if truth is None else truth, picture.size, Changes()
        if start <= number < start + EVENT_FRAMES:
            picture = hidden(picture, event, other, points)
        if number == 0 or (event == "undo" and number == start):
            then, clicks = (
                tracker.present,
                np.random.default_rng(0).random(points.shape) * size[::-1] if number else points,
            )
            changes = [(k, Keyframe(picture, lines.dot(click, size), "landmark")) for k, click in enumerate(clicks, 1)]
        elif event == "undo" and number == start + EVENT_FRAMES:
            changes = [(label, Restore(track, then.picture)) for label, track in then.tracks.items()]
        tracks = tracker.step(NewFrame(picture, number), changes)[0].tracks.values()
        if number >= start + EVENT_FRAMES and truth is not None:
            shown = np.array([track.points[0] if track.confidence else (np.nan, np.nan) for track in tracks])
            yield np.linalg.norm(regridded_points(shown, picture.sdf_size, size) - truth, axis=1) / max(size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--first", type=int, default=1, help="every second clip is taken; those from 0 were tuned on")
    options = parser.parse_args()
    segmenter, other = Segmenter(), frames_of(options.data / "davis/dog", 1)[0]
    print("Percent right / shown far off / not shown, after:", ", ".join(EVENTS))
    for suite in options.suites:
        clips = sorted((options.data / suite).iterdir())[options.first :: 2]
        loaded, cells = [*map(played, clips)], []
        for event in EVENTS:
            runs = [np.array([*errors(segmenter, feed, event, other)]) for feed in loaded]
            shares = np.mean([[(run < NEAR).mean(), (run > FAR).mean(), np.isnan(run).mean()] for run in runs], 0)
            cells.append(" / ".join(f"{100 * share:.0f}" for share in shares))
        print(f"| {suite} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
