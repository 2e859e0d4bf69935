"""DICOM as scanners, towers and de-identifiers leave it."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import examples, uid
from pydicom.data import get_testdata_file
from pydicom.encaps import encapsulate, generate_fragments, generate_frames

from segcast.stream.sources import EndedEarly, open_source
from tests.test_sources import card, close, encode, frames_of


def saved(file, syntax, data, frames, colours="RGB", **more):
    dataset = pydicom.dcmread(examples.get_path("rgb_color"))
    dataset.update({"Rows": 48, "Columns": 64, "NumberOfFrames": frames, "FrameTime": 40, "PlanarConfiguration": 0})
    dataset.update({"PhotometricInterpretation": colours, "PixelData": data, **more})
    dataset.file_meta.TransferSyntaxUID, dataset["PixelData"].is_undefined_length = syntax, syntax.is_encapsulated
    dataset.save_as(file)
    return file


@pytest.mark.parametrize(
    ("packed", "plain"),
    [
        ("emri_small_jpeg_ls_lossless.dcm", "emri_small.dcm"),
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm"),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb.dcm"),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb.dcm"),
        ("SC_rgb_jls_lossy_sample.dcm", "SC_rgb.dcm"),
    ],
)
def test_lossless_jpeg_and_jpeg_ls_equal_their_plain_twins(packed, plain):
    pytest.importorskip("data_store")
    ours, theirs = (
        [frame.rgb for frame in frames_of(get_testdata_file(name, download=False))] for name in (packed, plain)
    )
    assert abs(np.array(ours, int) - theirs).max() <= 3 * ("lossy" in packed)


def test_a_philips_picture_in_lossless_jpeg_opens():
    pytest.importorskip("data_store")
    (frame,) = frames_of(get_testdata_file("JPGLosslessP14SV1_1s_1f_8b.dcm", download=False))
    assert frame.rgb.shape == (768, 1024, 3) and np.median(frame.rgb) < 30 < 200 < frame.rgb.max()


@pytest.mark.parametrize(
    ("syntax", "name", "codec"),
    [(uid.MPEG4HP41, "a.mp4", "libx264"), (uid.MPEG2MPML, "a.m2v", "mpeg2video"), (uid.HEVCMP51, "a.ts", "libx265")],
)
def test_video_in_dicom(tmp_path, syntax, name, codec, caplog):
    stream = encode(tmp_path / name, codec).read_bytes()
    file = saved(tmp_path / "a.dcm", syntax, encapsulate([stream], 3, has_bot=False), 14, PixelSpacing=[0.2, 0.2])
    frames = frames_of(file)
    assert len(frames) == 12 and all(close(frame.rgb, card(index)) for index, frame in enumerate(frames))
    assert (frames[11].time, frames[11].spacing.x_mm) == pytest.approx((0.44, 0.2))
    assert close(frames_of(file, 7)[0].rgb, card(7)) and "has 14 frames, and holds 12" in caplog.text


@pytest.mark.parametrize("syntax", [uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_more_frames_than_declared_are_played_and_reported(tmp_path, syntax, caplog):
    file = saved(tmp_path / "a.dcm", syntax, b"".join(card(index).tobytes() for index in range(3)), 2)
    assert np.array_equal([frame.rgb for frame in frames_of(file)], [card(index) for index in range(3)])
    assert "has 2 frames, and holds 3" in caplog.text


def test_fewer_frames_than_declared_end_early(tmp_path):
    dataset = pydicom.dcmread(examples.get_path("ybr_color"))
    dataset.PixelData = encapsulate(list(generate_frames(dataset.PixelData, number_of_frames=30))[:7], 2, has_bot=False)
    dataset.save_as(tmp_path / "a.dcm")
    with pytest.raises(EndedEarly, match="after 7 frames of 30"):
        list(open_source(str(tmp_path / "a.dcm")).frames(0))


@pytest.mark.parametrize("has_table", [False, True])
@pytest.mark.parametrize("declared", [1, 4])
def test_a_lossless_cine_is_split_into_its_frames_whatever_its_fragments_start_with(tmp_path, has_table, declared):
    pictures = [np.pad(card(index)[:8], ((0, 40), (0, 0), (0, 0))) for index in range(4)]
    packed = [imagecodecs.jpeg8_encode(rgb, lossless=True) for rgb in pictures]
    data = encapsulate(packed, 3, has_table)
    assert any(fragment.startswith(bytes(3)) for fragment in list(generate_fragments(data))[1:])
    file = saved(tmp_path / "a.dcm", uid.JPEGLosslessSV1, data, declared)
    assert np.array_equal([frame.rgb for frame in frames_of(file)], pictures)
    assert np.array_equal(frames_of(file, 3)[0].rgb, pictures[3])


def test_a_cine_that_is_cut_off_gives_its_whole_frames(tmp_path):
    (tmp_path / "a.dcm").write_bytes(examples.get_path("ybr_color").read_bytes()[:-20000])
    with pytest.raises(EndedEarly, match="after 26 frames of 30"):
        frames_of(tmp_path / "a.dcm")


def test_three_full_channels_that_say_422(tmp_path):
    ybr = np.dstack([card()[..., 1], np.full((48, 64, 2), 128, np.uint8)])
    frames = frames_of(saved(tmp_path / "a.dcm", uid.ExplicitVRLittleEndian, 2 * ybr.tobytes(), 2, "YBR_FULL_422"))
    assert len(frames) == 2 and close(frames[1].rgb, card()[..., [1, 1, 1]], 1)


def test_a_field_that_no_probe_has_is_not_used(tmp_path, caplog):
    file = saved(tmp_path / "a.dcm", uid.ExplicitVRLittleEndian, card().tobytes(), 1, PixelSpacing=[11.4, 11.4])
    assert frames_of(file)[0].spacing is None and "73 cm wide" in caplog.text


def test_twelve_bits_in_sixteen(tmp_path):
    grey = {"SamplesPerPixel": 1, "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15}
    file = saved(
        tmp_path / "a.dcm",
        uid.ExplicitVRLittleEndian,
        (card()[..., 0] * np.uint16(16)).tobytes(),
        1,
        "MONOCHROME2",
        **grey,
    )
    assert np.array_equal(frames_of(file)[0].rgb, card()[..., [0, 0, 0]])
