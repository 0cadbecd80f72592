"""Images beyond 8-bit RGB: deep values, many bands, pages and video."""

import av
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from torch.utils.data import DataLoader

from uda_seg import AdaptationDataModule, Domain, Framing, UserError
from uda_seg.data.domain import samples_of, upgraded_domain
from uda_seg.data.formats.images import count_frames, find_intensity, read_frames, read_image, upright_size

from .helpers import noise, put
from .layouts import SIZE, write_deep_png, write_video

RGB = noise(*SIZE, 3)
GREY = np.dstack([RGB[..., 0]] * 3)


def first_image(folder, **keys):
    domain = Domain(images=folder, **keys)
    return domain.read_image(samples_of(domain.list_unlabelled())[0])


def with_bits(pixels, bits):
    return np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_sensors_bits_are_found(tmp_path, bits):
    write_deep_png(tmp_path / "png/a.png", with_bits(RGB, bits))
    put(tmp_path / "grey/a.png", with_bits(RGB[..., 0], bits))
    np.testing.assert_array_equal(first_image(tmp_path / "png"), RGB)
    np.testing.assert_array_equal(first_image(tmp_path / "grey"), GREY)


def test_thermal_frames_share_one_range_despite_dead_pixels_and_borders(tmp_path):
    for name, warmth in (("a", 29000), ("b", 29500)):
        values = warmth + 2 * noise(*SIZE).astype(np.uint16)
        values[:8], values[20, 20] = 0, 60000
        put(tmp_path / f"{name}.png", values)
    low, high = Domain(images=tmp_path).used_intensity
    assert 28900 < low < 29000 and 30010 < high < 30100
    assert 110 < first_image(tmp_path)[21:].max() < 140


def test_a_given_range_acts_on_any_depth(tmp_path):
    put(tmp_path / "deep/a.png", np.array([[50, 100, 300, 1100, 2000]], np.uint16))
    put(tmp_path / "plain/a.png", np.array([[0, 20, 100, 200]], np.uint8))
    assert first_image(tmp_path / "deep", intensity=[100, 1100])[0, :, 0].tolist() == [0, 0, 51, 255, 255]
    assert first_image(tmp_path / "plain", intensity=[0, 100])[0, :, 0].tolist() == [0, 51, 255, 255]
    assert read_image(tmp_path / "plain/a.png", intensity=(7000, 9000))[0, :, 0].tolist() == [0, 20, 100, 200]


def test_stored_runs_and_models_keep_the_high_byte(tmp_path):
    values, old = with_bits(RGB[..., 0], 12), Framing(size=None)
    path = put(tmp_path / "a.png", values)
    np.testing.assert_array_equal(first_image(tmp_path, **upgraded_domain({}))[..., 1], values >> 8)
    np.testing.assert_array_equal(read_image(path, intensity=old.intensity, bands=old.bands)[..., 1], values >> 8)


def test_a_framing_records_the_targets_range_and_sizes(tmp_path):
    put(tmp_path / "a.png", with_bits(noise(20, 30), 12))
    put(tmp_path / "b.png", with_bits(noise(50, 40), 12))
    data = AdaptationDataModule(Domain(size=99), Domain(images=tmp_path), classes=["a", "b"], crop=16)
    assert Framing.of(data) == Framing(intensity=(0, 4095), bands=None, native_sizes=((20, 30), (50, 40)))


PLANES = np.moveaxis(with_bits(RGB, 12), 2, 0)
TIFFS = {
    "planar": (PLANES, {"photometric": "rgb", "planarconfig": "separate"}),
    "planar grey bands": (PLANES, {"photometric": "minisblack", "planarconfig": "separate"}),
    "big-endian LZW": (with_bits(RGB, 14), {"byteorder": ">", "compression": "lzw"}),
    "float": ((RGB / 255).astype(np.float32), {"photometric": "rgb", "compression": "zlib", "predictor": True}),
    "tiled": (RGB, {"tile": (16, 16), "bigtiff": True}),
    "opaque alpha": (with_bits(np.dstack([RGB, np.full(SIZE, 255)]), 16), {}),
    "ImageJ channels": (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
}


@pytest.mark.parametrize("kind", TIFFS)
def test_each_kind_of_tiff_gives_the_picture(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", TIFFS[kind][0], **TIFFS[kind][1])
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), RGB)
    assert upright_size(tmp_path / "a.tif") == SIZE


def test_missing_floats_are_black_and_leave_the_range_alone(tmp_path):
    values = np.linspace(-20, 40, 2304, dtype=np.float32).reshape(SIZE)
    values[:, :3] = np.nan, -3.4e38, -9999
    tifffile.imwrite(tmp_path / "a.tif", values)
    assert find_intensity([tmp_path / "a.tif"]) == pytest.approx((-20, 40), abs=4)
    assert not read_image(tmp_path / "a.tif")[:, :3].any()


@pytest.mark.parametrize(
    ("count", "options"), [(4, {}), (6, {}), (6, {"photometric": "minisblack", "planarconfig": "contig"})]
)
def test_many_bands_must_be_chosen_from(tmp_path, count, options):
    bands = noise(*SIZE, count)
    tifffile.imwrite(tmp_path / "a.tif", with_bits(bands, 12), **options)
    with pytest.raises(UserError, match=rf"a\.tif has {count} bands.*bands="):
        first_image(tmp_path)
    with pytest.raises(UserError, match="out of range"):
        first_image(tmp_path, bands=[9])
    np.testing.assert_array_equal(first_image(tmp_path, bands=[3, 1, 0]), bands[..., [3, 1, 0]])


def test_pages_are_images_and_overviews_are_not(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for pixels, overview in ((RGB, 0), (RGB[::2, ::2], 1), (GREY, 0)):
            file.write(pixels, subfiletype=overview)
    np.testing.assert_array_equal(list(read_frames(tmp_path / "a.tif")), [RGB, GREY])
    with pytest.raises(UserError, match="holds 2 images"):
        read_image(tmp_path / "a.tif")


def test_an_animations_frames_are_images(tmp_path):
    put(tmp_path / "a.webp", RGB, save_all=True, append_images=[Image.fromarray(GREY)], lossless=True)
    domain = Domain(images=tmp_path)
    np.testing.assert_array_equal(list(map(domain.read_image, samples_of(domain.list_unlabelled()))), [RGB, GREY])


@pytest.mark.parametrize("extension", ["png", "tif"])
def test_all_orientations_agree_with_pillow(tmp_path, extension):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        wanted = np.array(ImageOps.exif_transpose(Image.open(put(tmp_path / "oracle.png", RGB, exif=exif))))
        path = put(tmp_path / f"a.{extension}", RGB, exif=exif)
        np.testing.assert_array_equal(read_image(path), wanted)
        assert upright_size(path) == wanted.shape[:2]


@pytest.mark.parametrize("extension", ["mp4", "mkv", "avi", "mts"])
def test_any_frame_of_a_clip_is_found_by_its_number(tmp_path, extension):
    path = write_video(tmp_path / f"a.{extension}", [np.full((*SIZE, 3), 6 * index, np.uint8) for index in range(40)])
    streamed = list(read_frames(path))
    assert [round(frame.mean() / 6) for frame in streamed] == list(range(40)) and count_frames(path) == 40
    for index in (0, 1, 11, 12, 13, 23, 39):
        np.testing.assert_array_equal(read_image(path, frame=index), streamed[index])


def test_a_clip_whose_tags_are_not_utf8_is_read(tmp_path):
    path = write_video(tmp_path / "a.mp4", [RGB] * 2)
    frame, content = read_image(path, frame=1), path.read_bytes()
    assert b"Lavf" in content and b"VideoHandler" in content
    (tmp_path / "b.mp4").write_bytes(content.replace(b"Lavf", b"L\xe4vf").replace(b"VideoHandler", b"Vid\xe9oHandler"))
    np.testing.assert_array_equal(read_image(tmp_path / "b.mp4", frame=1), frame)


def test_a_loaders_worker_reads_frames_after_its_parent_has(tmp_path):
    path = write_video(tmp_path / "a.mp4", [RGB] * 2)
    frame = read_image(path, frame=1)
    workers = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 20}
    loader = DataLoader([1], None, collate_fn=lambda index: read_image(path, frame=index), **workers)
    np.testing.assert_array_equal(next(iter(loader)), frame)


def test_a_phones_rotation_is_applied(tmp_path):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:16, :16] = 255
    path = write_video(tmp_path / "a.mov", [np.rot90(upright).copy()] * 2, rotation=-90)
    with av.open(path) as container:
        assert next(container.decode(video=0)).rotation == -90
    np.testing.assert_allclose(next(read_frames(path)), upright, atol=20)
    assert upright_size(path) == (64, 32)
