import subprocess
import sys
import time
from fractions import Fraction

import av
import numpy as np
import pytest

from depth_jax import UserError
from depth_jax.data import rooms
from depth_jax.io.images import resize_photo
from depth_jax.io.video import Video

PHOTO, DEPTH = rooms.render(0)
TINY = "--model", "indoor-tiny"


def film(path, times=range(0, 960, 40), codec="libx264", *, width=128, sound=0, rotation=0):
    """A pan, with a frame at each of `times`, in milliseconds. It is shown 128 wide, whatever `width` is stored."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 25, {"crf": "10"} if codec == "libx264" else {})
        context = stream.codec_context
        context.width, context.height, context.pix_fmt = width, 96, "yuvj420p" if codec == "mjpeg" else "yuv420p"
        context.sample_aspect_ratio = Fraction(128, width)
        context.time_base = Fraction(1, 25 if codec == "mjpeg" else 50 if path.suffix == ".avi" else 1000)
        stream.set_display_rotation(rotation)
        if sound:
            audio = container.add_stream("pcm_s16le", 8000, layout="mono")
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.int16), "s16", "mono")
            silence.rate, silence.pts = 8000, 0
            container.mux(audio.encode(silence))
        for index, moment in enumerate(times):
            pixels = resize_photo(PHOTO[:96, index % 32 : index % 32 + 128], (96, width))
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts, frame.time_base = moment, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


UNEVEN = [0, 40, 80, 400, 410, 900, 2000, 2040]


@pytest.mark.parametrize(
    ("name", "options", "times"),
    [
        ("uneven.mkv", {"times": UNEVEN}, UNEVEN),
        ("uneven.mp4", {"times": UNEVEN}, UNEVEN),
        ("trimmed.mp4", {"times": range(-200, 400, 40)}, range(0, 400, 40)),
        ("sound.mkv", {"sound": 5}, range(0, 960, 40)),
        ("h264.avi", {}, range(0, 960, 40)),
        ("mjpeg.avi", {"codec": "mjpeg"}, range(0, 960, 40)),
    ],
)
def test_a_healthy_video_gives_every_frame_at_its_time_in_h264(cli, tiny, tmp_path, name, options, times):
    clip, out = film(tmp_path / name, **options), tmp_path / "out"
    result = cli("predict", clip, *TINY, "--out", out)
    assert result.status == 0, result.err
    np.testing.assert_allclose(np.load(out / f"{clip.stem}.npy"), [tiny(x.pixels).depth for x in Video(clip)], 1e-5)
    with av.open(str(out / f"{clip.stem}_color.mp4")) as container:
        frames = list(container.decode(video=0))
        assert (container.streams.video[0].codec_context.name, frames[0].format.name) == ("h264", "yuv420p")
    assert [round(1000 * frame.time) for frame in frames] == list(times)
    bars = np.float32([frame.to_ndarray(format="rgb24")[-12:] for frame in frames])
    assert np.abs(bars - bars[0]).mean() < 2  # One scale throughout.


def test_wide_pixels_become_square_and_a_sideways_phone_upright(tmp_path):
    wide, turned = film(tmp_path / "wide.mp4", width=96), film(tmp_path / "turned.mp4", rotation=90)
    for clip, expected in ((wide, PHOTO[:96, :128]), (turned, np.rot90(PHOTO[:96, :128]))):
        assert np.abs(next(iter(Video(clip))).pixels - np.int16(expected)).mean() < 5


@pytest.mark.parametrize("harm", ["cut", "zeroed"])
@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg"), ("a.avi", "libx264"), ("a.mkv", "libx264")])
def test_a_video_that_has_lost_frames_is_damaged(tmp_path, name, codec, harm):
    content = (clip := film(tmp_path / name, range(0, 4000, 40), codec)).read_bytes()
    start, stop = len(content) * 6 // 10, len(content) * 7 // 10
    clip.write_bytes(content[:start] + (bytes(stop - start) + content[stop:]) * (harm == "zeroed"))
    with pytest.raises(UserError, match="damaged"):
        list(Video(clip))


def test_a_damaged_video_is_named_and_leaves_nothing_half_written(cli, tmp_path):
    clip = film(tmp_path / "clip.avi", codec="mjpeg")
    for length in (clip.stat().st_size // 2, 50):
        clip.write_bytes(clip.read_bytes()[:length])
        assert cli("predict", clip, *TINY, "--out", tmp_path / "out", "--save", "color,npy,ply").refused("clip.avi")
        assert not list(tmp_path.glob("out/*"))


def test_a_shorter_video_of_the_same_name_leaves_none_of_the_longer_ones_frames(cli, tmp_path):
    command = "predict", tmp_path / "clip.mp4", *TINY, "--out", tmp_path / "out", "--save", "png16"
    film(tmp_path / "clip.mp4", range(0, 800, 40))
    assert cli(*command).status == cli(*command).status == 0
    (tmp_path / "out/clip_depth/notes.txt").touch()
    film(tmp_path / "clip.mp4", range(0, 320, 40))
    assert cli(*command).refused("clip_depth", "--overwrite") and len(list(tmp_path.glob("out/*/*.png"))) == 20
    assert cli(*command, "--overwrite").status == 0
    assert len(list(tmp_path.glob("out/*/*.png"))) == 8 and (tmp_path / "out/clip_depth/notes.txt").exists()


def test_sigterm_leaves_no_draft(tmp_path):
    clip, out = film(tmp_path / "clip.mp4", range(0, 40_000, 40)), tmp_path / "out"
    command = "predict", clip, *TINY, "--out", out, "--save", "color,npy,png16"
    process = subprocess.Popen([sys.executable, "-m", "depth_jax", *command])
    while process.poll() is None and not list(out.glob(".*/*.png")):
        time.sleep(0.01)
    process.terminate()
    assert process.wait() == 143 and not list(out.iterdir())


def test_known_depths_of_some_frames_set_the_scale_of_all_as_a_stream_does(cli, tiny, tmp_path):
    clip, out = film(tmp_path / "clip.mp4", range(0, 240, 40)), tmp_path / "out"
    frames, stream = [frame.pixels for frame in Video(clip)], tiny.stream(size=(96, 128))
    known = 3 * tiny(frames[0]).depth[4::8, 4::8]
    (tmp_path / "known/clip").mkdir(parents=True)
    np.save(tmp_path / "known/clip/000000.npy", known)
    assert cli("predict", clip, *TINY, "--out", out, "--smooth", "--known", tmp_path / "known").status == 0
    depths = np.load(out / "clip.npy")
    np.testing.assert_allclose(depths, [stream(x, None if i else known).depth for i, x in enumerate(frames)], 1e-4)
    assert np.median(depths[-1] / tiny(frames[-1]).depth) == pytest.approx(3, rel=0.1)
    for stack, cause in ((np.zeros((6, 12, 16)), "all holes"), (np.stack([known] * 4), "4 frames")):
        np.save(tmp_path / "stack.npy", stack)
        assert cli("predict", clip, *TINY, "--out", tmp_path / "no", "--known", tmp_path / "stack.npy").refused(cause)
