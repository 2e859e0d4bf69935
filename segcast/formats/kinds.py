"""Says what a file is, when it is not what was asked for."""

from pathlib import Path

from segcast.errors import InputError

SIGNATURES = {
    (0, b"PK\x03\x04"): "a ZIP archive or an Office document; unpack or export it first",
    (0, b"Iout"): "an ImageJ ROI; save it as a mask with Edit > Selection > Create Mask",
    (0, b"%PDF"): "a PDF document",
    (0, b"8BPS"): "a Photoshop document; export it as PNG",
    (0, b"gimp xcf"): "a GIMP document; export it as PNG",
    (0, b"\x93NUMPY"): "a NumPy array; save it as PNG",
    (0, b"MATLAB"): "a MATLAB file",
    (0, b"\x1f\x8b"): "a gzip archive; unpack it first",
    (128, b"DICM"): "a DICOM file",
    (4, b"ftyp"): "a video",
    (8, b"AVI "): "a video",
    (0, b"\x1aE\xdf\xa3"): "a video",
}


def is_dicom(path: Path) -> bool:
    """By its content, since scanners give their files any name."""
    if not path.is_file() or path.name.startswith("."):
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def refuse_other_kinds(path: Path, wanted: str) -> None:
    """Raises an error that says what the file is, if its signature is that of a known kind other than `wanted`."""
    with path.open("rb") as file:
        start = file.read(132)
    for (offset, signature), kind in SIGNATURES.items():
        if start.startswith(signature, offset) and kind != wanted:
            raise InputError(f"{path} is not {wanted}, but {kind}") from None
