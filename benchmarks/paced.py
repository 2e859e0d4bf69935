"""Live accuracy: `segcast run` plays each labelled clip at its own rate, and pays for every frame that it drops."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import common, peer

ENDPOINT = "tcp://127.0.0.1:5655"
PEER_SIZE = 512
PEER_STRIDES = {"nerve": 6}
"""Of these long, sparsely labelled clips, the peer sees every Nth frame and each labelled one."""


def score(suite: Path, out: Path, extra: list[str]) -> dict:
    summaries = []
    for clip in common.clips(suite):
        first, preset = min(clip.glob("masks/*.png")), common.PRESETS[suite.name]
        run = ["run", clip / "video.mp4", "--annotation", first, "--preset", preset, "--out", out / clip.name]
        command = [sys.executable, "-m", "segcast", *map(str, run), "--publish", ENDPOINT, *extra]
        subprocess.run(command, check=True, capture_output=True)
        summaries.append(json.loads((out / clip.name / "summary.json").read_text()))
    counts = {
        key: sum(summary[key] for summary in summaries)
        for key in ("captured", "dropped", "interpolated", "model_frames")
    }
    return common.score(suite, out) | counts


def peer_score(suite: Path, kept: Path) -> dict:
    """The peer's score, given all the time it wants. Its masks stay in `kept`, and are made only once."""
    for clip in common.clips(suite):
        folder, scored = kept / suite.name / clip.name / "masks", common.labelled(clip)
        if (folder / f"{scored[-1]:06d}.png").exists():
            continue
        (frames, truths), tracker = common.load(clip), peer.Peer(peer.load(PEER_SIZE))
        for index in sorted({*range(0, scored[-1], PEER_STRIDES.get(suite.name, 1)), *scored}):
            common.save(tracker.step(frames[index], None if index else truths[0]), folder / f"{index:06d}.png")
    return common.score(suite, kept / suite.name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options go to `segcast run`.", allow_abbrev=False
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=common.SUITES)
    parser.add_argument("--peer", type=Path, metavar="DIR", help="also score the peer offline, and keep its masks here")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the output folders here")
    options, extra = parser.parse_known_args()
    for name in options.suites:
        with tempfile.TemporaryDirectory() as out:
            scores = score(options.data / name, Path(options.keep or out, name), extra)
        if options.peer:
            scores = {"peer": peer_score(options.data / name, options.peer)["dice"]} | scores
        print(name, json.dumps(scores), flush=True)


if __name__ == "__main__":
    main()
