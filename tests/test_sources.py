"""Files as their makers save them, through real codecs."""

from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pydicom import examples
from pydicom.data import get_testdata_file

from benchmarks import common
from segcast import InputError, Spacing
from segcast.formats.annotations import read_drawings
from segcast.phantom import Phantom
from segcast.prompters.geometry import dice
from segcast.stream.sources import CaptureMode, EndedEarly, decoding, devices, open_source
from tests.helpers import drawn, overlap, played, scripted


def card(index=0):
    """Red at the top left, blue at the bottom right, and a grey that counts the frames."""
    rgb = np.full((48, 64, 3), 40 + 10 * index, np.uint8)
    rgb[:16, :16], rgb[-16:, -16:] = (255, 0, 0), (0, 0, 255)
    return rgb


def encode(
    file, codec, pixels="yuv420p", times_ms=range(0, 480, 40), options=None, prepare=lambda stream: None, muxing=None
):
    with av.open(str(file), "w", container_options=muxing or {}) as container:
        stream = container.add_stream(codec, 25, options=options or {})
        stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = 64, 48, pixels
        prepare(stream)
        for index, time_ms in enumerate(times_ms):
            frame = av.VideoFrame.from_ndarray(card(index), format="rgb24")
            frame.pts, frame.time_base = time_ms, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file


def frames_of(name, start=0, **request):
    return list(open_source(str(name), CaptureMode(**request)).frames(start))


def close(rgb, expected, levels=8):
    return rgb.shape == expected.shape and np.abs(rgb.astype(int) - expected).mean() < levels


@pytest.mark.parametrize(
    ("name", "codec", "pixels"),
    [
        ("a.mp4", "libx264", "yuv420p"),
        ("ten bits.mov", "libx264", "yuv420p10le"),
        ("yuyv.avi", "rawvideo", "yuyv422"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("größe: 1.mkv", "ffv1", "yuv444p"),
        ("a.mpeg", "mpeg2video", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_containers_give_every_frame_in_colour_and_can_be_scrubbed(tmp_path, name, codec, pixels):
    frames = frames_of(file := encode(tmp_path / name, codec, pixels))
    assert [frame.time for frame in frames] == pytest.approx(np.arange(12) / 25)
    assert all(close(frame.rgb, card(index), 32 if codec == "gif" else 8) for index, frame in enumerate(frames))
    later = frames_of(file, 7)
    assert len(later) == 5 and np.array_equal(later[0].rgb, frames[7].rgb)


@pytest.mark.parametrize("degrees", [90, 180, -90])
def test_rotation_is_applied(tmp_path, degrees):
    file = encode(tmp_path / "a.mp4", "libx264", prepare=lambda stream: stream.set_display_rotation(degrees))
    assert close(frames_of(file)[0].rgb, np.rot90(card(), degrees // 90))


@pytest.mark.parametrize("colours", [{}, {"colorspace": "bt709"}, {"color_range": "pc"}])
def test_a_large_frames_half_size_has_the_colours_of_the_whole(tmp_path, colours):
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=1282, height=720, options=colours)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(cv2.resize(card(5), (1282, 720)))) + stream.encode())
    (frame,) = frames_of(tmp_path / "a.mp4")
    assert frame.size == (720, 1282) and close(frame.pixels.halved, cv2.resize(frame.rgb, (641, 360)), 0.7)


def test_non_square_pixels_are_stretched(tmp_path):
    source = open_source(str(encode(tmp_path / "a.mp4", "libx264", options={"aspect": "2/1"})))
    assert close(next(source.frames(0)).rgb, card().repeat(2, 1)) and source.stored_size == (48, 64)


def test_a_variable_rate_keeps_its_times(tmp_path):
    file = encode(tmp_path / "a.mkv", "ffv1", times_ms=[0, 40, 200, 240, 800])
    assert [frame.time for frame in frames_of(file)] == pytest.approx([0, 0.04, 0.2, 0.24, 0.8])


def test_interlaced_frames_lose_their_comb(tmp_path):
    combed = np.zeros((64, 64, 3), np.uint8)
    combed[::2, :32] = combed[1::2, 32:] = 200
    with av.open(str(tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("libx264", Fraction(60000, 1001), options={"x264-params": "tff=1", "qp": "5"})
        stream.codec_context.width = stream.codec_context.height = 64
        for _ in range(3):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(combed, format="rgb24")))
        container.mux(stream.encode())
    frames = frames_of(tmp_path / "a.mkv")
    assert len(frames) == 3 and close(frames[2].rgb, combed[::2].repeat(2, 0))
    assert frames[2].time == pytest.approx(2 / 59.94, abs=1e-3)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
def test_a_truncated_video_gives_its_good_frames_and_says_so(tmp_path, name):
    muxing = {"movflags": "faststart"} if name == "a.mp4" else {}
    file = encode(tmp_path / name, "mjpeg", "yuvj420p", range(0, 800, 40), muxing=muxing)
    file.write_bytes(file.read_bytes()[:-3000])
    frames = []
    with pytest.raises(EndedEarly, match="ended early"):
        frames.extend(open_source(str(file)).frames(0))
    assert 3 < len(frames) < 20 and all(close(frame.rgb, card(index)) for index, frame in enumerate(frames))


def test_a_frame_past_the_limit_is_refused():
    with pytest.raises(InputError, match=r"5000x64.*4096"):
        frames_of("lavfi:color=size=5000x64")


def test_a_folder_is_in_numeric_order_and_takes_a_rate(tmp_path):
    for number in (10, 2, 1):
        Image.fromarray(card(number)).save(tmp_path / f"f{number}.PNG")
    (tmp_path / "._f1.PNG").write_text("a Mac's litter")
    assert [(frame.name, frame.time) for frame in frames_of(tmp_path, fps=2)] == [("f1", 0), ("f2", 0.5), ("f10", 1)]


def test_pydicoms_cine_is_timed_grey_and_has_no_trusted_spacing(tmp_path):
    (tmp_path / "IM0001").write_bytes(examples.get_path("ybr_color").read_bytes())
    frames = frames_of(tmp_path / "IM0001")
    assert (len(frames), frames[29].time, frames[0].spacing) == (30, pytest.approx(29 * 0.033333), None)
    red, green, blue = frames[0].rgb[20, 190].tolist()
    assert green > blue > red and np.ptp(frames[0].rgb[100, 150]) < 8


@pytest.mark.parametrize("name", ["rgb_color", "palette_color", "jpeg2k"])
def test_pydicoms_stills_are_grey_with_colour_on_black(name):
    (frame,), dataset = frames_of(examples.get_path(name)), getattr(examples, name)
    colourful = np.ptp(frame.rgb, axis=2) > 40
    assert frame.rgb.shape == (dataset.Rows, dataset.Columns, 3)
    assert 0 < colourful.mean() < 0.3 and frame.rgb.max() > 200 and np.median(frame.rgb) < 60


@pytest.mark.parametrize(
    ("packed", "plain"),
    [
        ("OBXXXX1A_rle_2frame.dcm", "OBXXXX1A_2frame.dcm"),
        ("US1_J2KR.dcm", "US1_UNCR.dcm"),
        ("SC_rgb_rle.dcm", "SC_rgb.dcm"),
    ],
)
def test_lossless_dicom_equals_its_plain_twin(packed, plain):
    pytest.importorskip("data_store")
    ours, theirs = (frames_of(get_testdata_file(name, download=False)) for name in (packed, plain))
    assert [frame.rgb.tobytes() for frame in ours] == [frame.rgb.tobytes() for frame in theirs]


def test_dicom_spacing_comes_from_a_region_that_fits(tmp_path):
    dataset = pydicom.dcmread(examples.get_path("ybr_color"))
    region = dataset.SequenceOfUltrasoundRegions[0]
    region.RegionLocationMaxX1, region.RegionLocationMaxY1, region.PhysicalDeltaX, region.PhysicalDeltaY = (
        300,
        200,
        0.02,
        0.05,
    )
    dataset.save_as(tmp_path / "a.dcm")
    assert next(open_source(str(tmp_path / "a.dcm")).frames(0)).spacing == Spacing(0.2, 0.5, "DICOM ultrasound region")


@pytest.mark.parametrize(
    ("name", "count", "size", "spacing"),
    [
        ("NwirePhantomFreehand.igs.nrrd", 97, (616, 820), None),
        ("USTC_FrameGrabber_TemplateTranslationData.igs.mha", 100, (480, 640), None),
        ("Reg_Image_181739_trimmed_crop.mp4", 104, (386, 386), None),
        ("Reg_pat1Image_133232.mpeg", 200, (370, 370), None),
        ("Reg_recommendations_alines_mov1.mov", 180, (322, 322), None),
    ],
)
def test_files_from_their_makers(shared, name, count, size, spacing):
    frames = frames_of(shared / "formats" / name)
    assert (len(frames), frames[0].rgb.shape[:2], frames[0].spacing) == (count, size, spacing)
    assert frames[0].time == 0 < frames[1].time < frames[-1].time


def test_the_nifti_pair_scores_as_the_same_clip_does(shared, segmenter):
    name = str(shared / "formats/patient0001_2CH_half_sequence")
    frames, truths = common.load(shared / "data/echo/0001_2CH")
    first = read_drawings(Path(f"{name}_gt.nii.gz")).image()
    results = played(open_source(f"{name}.nii.gz"), segmenter, drawings=drawn(first))
    assert results[0].spacing.x_mm == pytest.approx(0.308)
    segmenter.reset()
    scores = []
    for index, (rgb, truth, nifti) in enumerate(zip(frames, truths, results, strict=True)):
        pair = segmenter.step(rgb, None if index else truth).labels, nifti.labels[:388, :548]
        scores.append([np.mean([dice(labels == k, truth == k) for k in (1, 2, 3)]) for labels in pair])
    video, nifti = np.mean(scores[1:], 0)
    print(f"video {video:.3f}, NIfTI {nifti:.3f}")
    assert abs(video - nifti) < 0.01


def test_masks_of_an_odd_crop_land_on_the_full_frame(segmenter):
    inner = Phantom((201, 263))

    class Screen:
        def frame(self, index):
            return tuple(np.pad(image, [(37, 62), (151, 86), (0, 0)][: image.ndim]) for image in inner.frame(index))

    for labels in (Screen().frame(0)[1], inner.frame(0)[1]):
        results = played(scripted(Screen(), [0, 3]), segmenter, drawings=drawn(labels), crop=(151, 37, 263, 201))
        assert results[1].size == (300, 500)
        assert overlap(results[0], Screen().frame(0)[1]) == 1 and overlap(results[1], Screen().frame(3)[1]) > 0.96


def test_a_title_that_is_not_utf_8_does_not_stop_a_video(tmp_path):
    file = encode(tmp_path / "a.mp4", "libx264", prepare=lambda stream: stream.container.metadata.update(title="Zahne"))
    file.write_bytes(file.read_bytes().replace(b"Zahne", "Zähne".encode("latin-1")))
    assert b"Z\xe4hne" in file.read_bytes() and len(frames_of(file)) == 12
    assert open_source(str(file)).stored_size is None


def test_a_device_says_what_it_granted(caplog):
    next(open_source("lavfi:testsrc2=size=640x480:rate=5", CaptureMode(30, (1080, 1920))).frames(0))
    assert "lavfi:testsrc2=size=640x480:rate=5 grants 640x480 at 5 fps, yuv420p, which is not what" in caplog.text


def test_drivers_listings_are_understood():
    """The lines are in the formats of FFmpeg's three drivers."""
    assert devices.parse_devices("dshow", '"USB Video" (video)\n  Alternative name "@x"\n"Mic" (audio)\n') == [
        ("USB Video",) * 2
    ]
    listing = "AVFoundation video devices:\n[0] FaceTime HD\nAVFoundation audio devices:\n[0] Mic\n"
    assert devices.parse_devices("avfoundation", listing) == [("0", "FaceTime HD")]
    text = (
        "Raw       :     yuyv422 :           YUYV 4:2:2 : 640x480 1280x720\n"
        "  vcodec=mjpeg  min s=1920x1080 fps=5 max s=1920x1080 fps=60.0002\n"
        "  640x480@[1.000000 30.000000]fps\n"
    )
    assert devices.parse_modes(text) == [
        "yuyv422: 640x480 1280x720",
        "mjpeg: 1920x1080 up to 60.0002 fps",
        "640x480 up to 30 fps",
    ]


def test_a_tiff_stack_is_its_pages(tmp_path):
    first, *others = (Image.fromarray(card(index)) for index in range(6))
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert np.array_equal(
        [frame.rgb for frame in frames_of(tmp_path / "a.tif", 2)], [card(index) for index in range(2, 6)]
    )


@pytest.mark.parametrize("name", ["a.png", "a.tif", "in"])
@pytest.mark.parametrize("channels", [[0], [2, 1, 0]])
def test_twelve_bits_in_sixteen_are_not_black(tmp_path, name, channels):
    (tmp_path / "in").mkdir()
    for file, times in (("a.png", 16), ("a.tif", 16), ("in/1.png", 16), ("in/2.png", 4)):
        cv2.imwrite(str(tmp_path / file), card()[..., channels] * np.uint16(times))
    frames, expected = frames_of(tmp_path / name), card()[..., [0, 0, 0] if channels == [0] else [0, 1, 2]]
    assert close(frames[0].rgb, expected, 1) and all(close(dark.rgb, expected // 4, 1) for dark in frames[1:])


@pytest.mark.parametrize("count", [3, 6])
def test_a_slicer_sequence_is_its_frames(tmp_path, count):
    pixels = np.dstack([card(index)[..., 1] for index in range(count)])
    header = (
        f"NRRD0004\ntype: unsigned char\ndimension: 4\nspace: left-posterior-superior\nsizes: {count} 64 48 1\n"
        "space directions: none (0.2,0,0) (0,0.2,0) (0,0,1)\nkinds: list domain domain domain\nencoding: raw\n"
        f"axis 0 index values:={' '.join(str(7 + index / 20) for index in range(count))}\n\n"
    )
    (tmp_path / "a.seq.nrrd").write_bytes(header.encode() + pixels.tobytes())
    frames = frames_of(tmp_path / "a.seq.nrrd")
    assert np.array_equal(np.dstack([frame.rgb[..., 0] for frame in frames]), pixels)
    assert (frames[2].time, frames[2].spacing.x_mm) == pytest.approx((0.1, 0.2))


def test_a_niftis_fourth_axis_gives_its_times(tmp_path):
    image = SimpleITK.GetImageFromArray(np.stack([card(index)[None, ..., 1] for index in range(5)]), isVector=False)
    image.SetSpacing((0.3, 0.3, 1, 0.02))
    SimpleITK.WriteImage(image, tmp_path / "a.nii.gz")
    assert [frame.time for frame in frames_of(tmp_path / "a.nii.gz")] == pytest.approx(np.arange(5) / 50)


def test_a_stream_joined_between_key_frames_has_its_aspect(tmp_path):
    with av.open(str(file := tmp_path / "a.ts"), "w") as container:
        stream = container.add_stream(
            "libx264", 25, width=64, height=48, options={"aspect": "2/1", "g": "20", "sc_threshold": "0"}
        )
        for rgb in (*np.random.default_rng(0).integers(0, 255, (30, 48, 64, 3), np.uint8), None):
            container.mux(stream.encode(rgb if rgb is None else av.VideoFrame.from_ndarray(rgb)))
    file.write_bytes(file.read_bytes()[188 * 40 :])
    with decoding.open_container(
        "joined", str(file), options={"probesize": "2048", "analyzeduration": "1"}
    ) as container:
        assert not container.streams.video[0].sample_aspect_ratio
        assert {frame.rgb.shape for frame in decoding.frames_of("joined", container)} == {(48, 128, 3)}
