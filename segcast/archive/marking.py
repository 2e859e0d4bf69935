"""One clip's turn under `segcast annotate`."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from segcast.archive.manifest import Clip
from segcast.formats.coco import CocoWriter
from segcast.segmenter import Segmenter
from segcast.stream.commands import Notebook
from segcast.stream.pipeline import Pipeline
from segcast.stream.session import Plan, session
from segcast.stream.sources import open_source
from segcast.wire.address import Address


@contextmanager
def marking(clip: Clip, segmenter: Segmenter, address: Address) -> Iterator[tuple[Pipeline, Notebook]]:
    """The clip, paused on its first frame. However the block ends, the frames marked by then are saved beside it."""
    notebook = Notebook()
    plan = Plan(open_source(str(clip.source)), segmenter.settings, loop=True, address=address, notebook=notebook)
    with session(plan, segmenter) as pipeline:
        pipeline.feed.pause(True)
        try:
            yield pipeline, notebook
        finally:
            if marked := {
                at: moment.result for at, moment in sorted(notebook.marked.items()) if moment.result.labels.any()
            }:
                writer = CocoWriter(clip.source.with_name(f"{clip.source.name}.json"))
                for position, result in marked.items():
                    writer.add(replace(result, frame=position), f"{position:06d}")
                writer.close()
