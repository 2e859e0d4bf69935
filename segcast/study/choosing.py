"""`segcast choose`: the frames of some recordings that would teach scene mode the most, if they were labelled."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from segcast.configs import Settings
from segcast.errors import InputError
from segcast.formats.files import filling
from segcast.prompters import matching
from segcast.stream.sources import Source, open_source
from segcast.study.manifest import Clip, clips_in, make_names_unique, stem_of

log = logging.getLogger(__name__)

CANDIDATES, MOST_SOURCES = 150, 300
"""About this many frames are looked at, and at least one of each source. The time grows with the square of that."""


def choose_frames(
    paths: Sequence[Path],
    out: Path,
    count: int,
    settings: Settings,
    profile: Path | None,
    shown: Callable[[list], Iterable] = iter,
) -> list[Path]:
    """Saves them in `out`, the most useful first. `shown` shows how far the frames have been gone through."""
    from segcast.engine.profile import Profile
    from segcast.modes.loading import Models
    from segcast.modes.scene.teaching import scene_of

    clips = make_names_unique([clip for path in paths for clip in _clips(path)], paths[0])
    if len(clips) > MOST_SOURCES:
        raise InputError(f"{len(clips)} recordings are more than the limit of {MOST_SOURCES}")
    sources = {clip.name: source for clip in clips for source in _opened(clip)}
    known = Profile.load(profile) if profile else None
    with filling(out) as draft:
        scene = scene_of(Models.load(settings))
        if known:
            scene.check(known)
        wanted = [(name, at) for name, source in sources.items() for at in _spread(source, CANDIDATES // len(sources))]
        seen = {
            (name, at): features
            for name, start in shown(wanted)
            for at, frame in sources[name].between(start, start)
            if (features := scene.coarse_features(frame.rgb)) is not None
        }
        if not seen:
            raise InputError("none of these frames shows anything")
        frames, sizes = [*seen], Counter(name for name, _ in seen)
        weights = np.array([1 / sizes[name] for name, _ in frames])
        rows = matching.covering([*seen.values()], weights, count, scene.coarse_references(known) if known else ())
        names = []
        for name, at in (frames[row] for row in rows):
            frame = sources[name].frame_at(at)
            names.append(f"{name}-{frame.name or f'{at:06d}'}.png")
            Image.fromarray(frame.rgb).save(draft / names[-1])
    return [out / name for name in names]


def _clips(path: Path) -> list[Clip]:
    """A folder of pictures is one recording."""
    inside = clips_in(path) if path.is_dir() else []
    return inside or [Clip(stem_of(path.resolve()), path, None)]


def _opened(clip: Clip) -> list[Source]:
    try:
        return [open_source(str(clip.source))]
    except InputError as error:
        if not clip.source.exists():
            raise
        log.warning("Skipped %s: %s", clip.name, error)
        return []


def _spread(source: Source, count: int) -> list[int]:
    """The middles of equal parts, since a recording often starts and ends outside the patient."""
    parts = max(1, count)
    return sorted({(2 * part + 1) * (source.count or 1) // (2 * parts) for part in range(parts)})
