"""An object that was drawn on several reference pictures is looked for by the one that is most like the present."""

from dataclasses import replace
from weakref import WeakKeyDictionary

from segcast.tracking.picture import Picture
from segcast.tracking.student import FeaturePyramid, Student
from segcast.tracking.template_bank import TemplateBank
from segcast.tracking.track import Keyframe, Track


class References:
    def __init__(self, student: Student) -> None:
        self._student = student
        self._features: WeakKeyDictionary[Picture, FeaturePyramid] = WeakKeyDictionary()

    def better(self, tracks: dict[int, Track], picture: Picture) -> dict[int, Keyframe]:
        """For each object that is not found, another of its references if that is more like this picture."""
        chosen = {}
        for label, track in tracks.items():
            if track.keyframes and track.keyframe.alternatives and not track.confidence and track.rejected is None:
                drawn = [replace(track.keyframe, alternatives=()), *track.keyframe.alternatives]
                best = max(drawn, key=lambda keyframe: self._likeness(keyframe, picture))
                if best is not drawn[0]:
                    chosen[label] = replace(best, alternatives=tuple(other for other in drawn if other is not best))
        return chosen

    def _likeness(self, keyframe: Keyframe, picture: Picture) -> float:
        for one in {keyframe.picture, picture} - {*self._features}:
            self._features[one] = self._student.features(one)
        bank = TemplateBank.of(self._features[keyframe.picture], keyframe.sdf)
        return bank.accepted[0].scene_overlap(bank.template(self._features[picture], keyframe.sdf))
