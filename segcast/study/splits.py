"""Keeps some patients out of a training set, for validation."""

import hashlib
import logging
import re
from collections.abc import Sequence

import pydicom

from segcast.formats.kinds import is_dicom
from segcast.study.manifest import Clip

log = logging.getLogger(__name__)

PATIENT_COLUMN = r"(patient|subject)[ _-]?(id)?"


def validation_clips(clips: Sequence[Clip], share: float) -> set[str]:
    """The names of all the clips of this share of the patients. There are none if any clip's patient is unknown."""
    if len(clips) < 2 or not share:
        return set()
    patients = {clip.name: _patient_of(clip) for clip in clips}
    if unknown := [name for name, patient in patients.items() if not patient]:
        log.warning("There is no validation split: give %s a `patient` in a manifest", unknown[0])
        return set()
    shuffled = sorted({*patients.values()}, key=lambda patient: hashlib.sha256(patient.encode()).digest())
    if len(shuffled) == 1:
        log.warning("There is no validation split, since all the clips are of one patient")
    apart = shuffled[: min(len(shuffled) - 1, max(1, round(share * len(shuffled))))]
    return {name for name, patient in patients.items() if patient in apart}


def _patient_of(clip: Clip) -> str:
    """From the manifest, or else from a DICOM header. It is only compared, and never written."""
    cells = (cell for name, cell in clip.extra_columns.items() if re.fullmatch(PATIENT_COLUMN, name, re.IGNORECASE))
    if not (patient := next(cells, "").strip()) and is_dicom(clip.source):
        patient = str(pydicom.dcmread(clip.source, stop_before_pixels=True).get("PatientID") or "")
    return patient.strip().casefold()
