"""Brings back a track that has drifted onto something else, by a second opinion from the annotation alone.

SAM's memory, the student and the templates all learn from the track, so they follow its drift. The annotation cannot.
"""

from dataclasses import replace

from segcast.prompters.geometry import dice
from segcast.tracking.distractors import CLEARLY
from segcast.tracking.template_bank import TemplateBank
from segcast.tracking.track import Track

IN_DOUBT = 0.6
"""Under this likeness to the annotation, a mask is worth a second opinion."""


def likeness(track: Track) -> float:
    """Up to 1: the mean of the witnesses that know only the annotation."""
    said = track.evidence
    return 0.0 if track.sdf is None else (said.to_annotation + said.first_contrast + said.correlation) / 3


def is_in_doubt(track: Track) -> bool:
    return likeness(track) < IN_DOUBT


def afresh(track: Track) -> Track:
    """The track with no mask, and with nothing learnt but its annotation and what to refuse."""
    head, templates, memory = track.appearance
    assert head and templates
    return track.restarted(None).learnt(
        head=replace(head, weights=head.first_weights, updated=head.annotated),
        templates=TemplateBank(templates.standard, templates.accepted[:1]),
        memory=replace(memory, working=()),
    )


def prevails(second: Track, first: Track) -> bool:
    return second.sdf is not None and likeness(second) > likeness(first) + CLEARLY


def seconded(first: Track, second: Track) -> Track:
    """The first opinion, with the second as a witness."""
    overlap = 0 if first.sdf is None or second.sdf is None else dice(first.sdf > 0, second.sdf > 0)
    return first.witnessed(seconded=overlap)
