"""What `predict` takes, what it writes, and what it leaves alone."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
import tifffile
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import uda_seg
from uda_seg import Framing, Predictor, UserError, predict_files
from uda_seg.data.classes import palette
from uda_seg.data.overlays import clear_class, overlay
from uda_seg.ops.resize import antialiased
from uda_seg.store import checkpoint

from .helpers import command, noise, put, street_images


@pytest.fixture(scope="module")
def predictor(trained):
    return uda_seg.load(trained, "cpu")


@pytest.fixture
def photo(streets):
    return np.array(Image.open(streets / "real/val/0000.png"))


def reframed(trained, path="framed.ckpt", **keys):
    model, framing = checkpoint.restore(checkpoint.read(trained))
    checkpoint.write(Path(path), checkpoint.weights_only(model, replace(framing, **keys)))
    return path


def read(path):
    return np.array(Image.open(path))


def tree(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def film(path, frames, rate=10):
    """A lossless video."""
    Path(path).parent.mkdir(exist_ok=True)
    with av.open(path, "w") as container:
        stream = container.add_stream("ffv1", rate, pix_fmt="bgr0", height=frames[0].shape[0], width=frames[0].shape[1])
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame))))
        container.mux(stream.encode())


def test_a_path_a_pil_image_and_an_array_give_the_tensors_mask(predictor, streets, photo, tmp_path):
    wanted = predictor.predict(street_images(streets)[:1])[0].numpy()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    turned = put(tmp_path / "turned.png", np.rot90(photo), exif=exif)
    bgr = photo[..., ::-1].copy()
    for image in (turned, str(turned), Image.open(turned), Image.fromarray(photo).convert("RGBA"), bgr[..., ::-1]):
        np.testing.assert_array_equal(predictor.predict(image), wanted)


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (torch.rand(1, 3, 8, 8), "uint8"),
        (noise(3, 40, 50), "channels last"),
        (noise(40, 50, 3) / 255, "intensity"),
        ("missing.png", "missing.png"),
        ([noise(8, 8, 3)], "not a list"),
    ],
)
def test_other_images_are_refused(predictor, image, cause):
    with pytest.raises(UserError, match=cause):
        predictor.predict(image)


def test_test_time_augmentation_averages_the_softmax_of_each_view(trained, streets):
    model, images = checkpoint.restore(checkpoint.read(trained))[0].requires_grad_(False), street_images(streets)[:2]
    views = []
    for size in ((96, 128), (48, 64)):
        pixels = F.interpolate(images.float(), size, mode="bicubic", antialias=True).clamp(0, 255)
        for logits in (model(pixels).logits, model(pixels.flip(3)).logits.flip(3)):
            views.append(F.interpolate(logits, (96, 128), mode="bilinear").softmax(1))
    wanted = torch.stack(views).mean(0).max(1)
    found = Predictor([(model, Framing())], flip=True, scales=[0.5, 1]).segment(images, confidence=True)
    assert (
        (found.labels == wanted.indices).float().mean() > 0.9999 > (found.labels == views[0].argmax(1)).float().mean()
    )
    torch.testing.assert_close(found.confidence, wanted.values, atol=1e-4, rtol=0)


@pytest.mark.parametrize("device", ["gpu", "cuda:7", "quantum"])
def test_a_device_that_is_not_there_is_named(trained, device, monkeypatch):
    monkeypatch.setattr("torch.accelerator.device_count", lambda: 0)
    with pytest.raises(UserError, match=f"device={device}"):
        uda_seg.load(trained, device)


class TestOutputs:
    def test_it_keeps_the_tree_and_goes_on_past_a_broken_file(self, trained, predictor, photo, tmp_path, capsys):
        for name in ("a.png", "a.JPG", "sub dir/été.bmp"):
            put(tmp_path / "mes données" / name, photo)
        put(tmp_path / "mes données/dot.png", noise(1, 2))
        (tmp_path / "mes données/broken.png").write_text("no image")
        keys = "input=mes données", "output=2024", "confidence=true", "label_ids=true"
        assert command("predict", f"checkpoint={trained}", *keys) == 1
        assert "broken.png" in capsys.readouterr().err
        names = {str(path.relative_to("2024/masks")) for path in Path("2024/masks").rglob("*.png")}
        assert names == {"a.png.png", "a.JPG.png", "sub dir/été.png", "dot.png"}
        wanted, mask = predictor.predict(photo), Image.open("2024/masks/sub dir/été.png")
        assert mask.mode == "P" and (np.array(mask) == wanted).all()
        assert (read("2024/label_ids/a.png.png") == np.array([23, 11, 21, 7, 8, 26])[wanted]).all()
        assert Image.open("2024/overlays/a.png.jpg").size == Image.open("2024/confidence/a.png.png").size == (128, 96)

    def test_several_inputs_keep_apart(self, trained, predictor, photo, tmp_path):
        for name in ("day/rgb/a.png", "night/rgb/a.png", "b.png"):
            put(tmp_path / name, photo)
        assert predict_files(predictor, ["day/rgb", "night/rgb"], "two") == (2, [])
        assert Path("two/masks/day/rgb/a.png").exists() and Path("two/masks/night/rgb/a.png").exists()
        found = uda_seg.predict("input=[day,b.png]", checkpoint=trained, output="mixed")
        assert found["images"] == 2 and "<img" in found._repr_html_()
        assert Path("mixed/masks/day/rgb/a.png").exists() and Path("mixed/masks/b.png").exists()

    @pytest.mark.parametrize("input", ["sim/rgb", "sim/masks", "other.png"])
    def test_ground_truth_is_neither_replaced_nor_mixed_with(self, predictor, own_streets, photo, input):
        put(own_streets / "other.png", photo)
        before = tree(own_streets)
        with pytest.raises(UserError, match="Choose another output") as error:
            predict_files(predictor, own_streets / input, own_streets / "sim", overwrite=True)
        assert tree(own_streets) == before and "overwrite" not in str(error.value)

    def test_it_replaces_its_own_files_on_request_until_they_are_edited(self, predictor, streets, tmp_path):
        predict_files(predictor, streets / "real/val", "first")
        shutil.copytree("first", "moved")
        with pytest.raises(UserError, match="overwrite=true"):
            predict_files(predictor, streets / "real/val", "moved")
        assert predict_files(predictor, streets / "real/val", "moved", overwrite=True) == (5, [])
        with pytest.raises(UserError, match="replace the input"):
            predict_files(predictor, "moved/overlays", "moved", overwrite=True)
        put(tmp_path / "moved/masks/0002.png", noise(96, 128) % 6)
        before = tree("moved")
        with pytest.raises(UserError, match=r"0002\.png"):
            predict_files(predictor, streets / "real/val", "moved", overwrite=True)
        assert tree("moved") == before

    def test_its_own_outputs_are_not_its_inputs(self, predictor, own_streets):
        for _ in range(2):
            assert predict_files(predictor, "streets/real/val", "streets/real/val", overwrite=True) == (5, [])

    def test_a_submission_has_the_servers_layout(self, predictor, photo, tmp_path):
        put(tmp_path / "test/night/GOPR0364/GOPR0364_frame_000021_rgb_anon.png", photo)
        put(tmp_path / "test/night_ref/GOPR0364/GOPR0364_frame_000021_rgb_ref_anon.png", photo)
        for server in ("acdc", "dark_zurich"):
            assert predict_files(predictor, "test", server, submission=server, confidence=True) == (1, [])
        name = "GOPR0364_frame_000021_rgb_anon.png"
        assert list(tree("acdc/submission")) == [Path("acdc/submission/labelTrainIds", name)]
        for folder in ("labelTrainIds", "labelTrainIds_invalid"):
            ids = Image.open(f"dark_zurich/submission/{folder}/{name}")
            assert ids.mode == "L" and (np.array(ids) == np.array([10, 2, 8, 0, 1, 13])[predictor.predict(photo)]).all()
        deep = read(f"dark_zurich/submission/confidence/{name}")
        assert deep.dtype == np.uint16
        sure = predictor.segment(torch.from_numpy(photo).permute(2, 0, 1)[None], confidence=True).confidence
        np.testing.assert_allclose(deep / 65535, sure[0], atol=2e-5)
        np.testing.assert_allclose(deep / 257, read(f"acdc/confidence/night/GOPR0364/{name}"), atol=0.51)


class TestSequences:
    def test_a_video_gets_a_mask_for_each_frame_and_an_overlay_video(self, predictor, streets):
        frames = street_images(streets).permute(0, 2, 3, 1).numpy()[:, :95, :127]
        film("clips/drive.mkv", frames)
        assert predict_files(predictor, "clips", "out") == (5, [])
        with av.open("out/overlays/drive.mp4") as container:
            assert container.streams.video[0].average_rate == 10
            shown = [frame.to_ndarray(format="rgb24")[:95, :127] for frame in container.decode(video=0)]
        colours = palette(predictor.classes)
        for index, (frame, picture) in enumerate(zip(frames, shown, strict=True)):
            mask = predictor.predict(frame)
            np.testing.assert_array_equal(read(f"out/masks/drive/{index:06d}.png"), mask)
            clear = clear_class(predictor.predict(frames[0]), colours)
            assert np.abs(picture - np.array(overlay(frame, mask, colours, clear), float)).mean() < 10

        film("clips/drive.mkv", frames[:2])
        predict_files(predictor, "clips/drive.mkv", "out", overwrite=True)
        assert sorted(path.name for path in tree("out/masks")) == ["000000.png", "000001.png"]

    def test_a_video_is_streamed(self, predictor, monkeypatch):
        film("clips/long.mkv", [noise(32, 32, 3)] * 20)
        waiting = []

        def read_frames(*_, **__):
            for index in range(20):
                waiting.append(index - len(list(Path("out/masks").rglob("*.png"))))
                yield noise(32, 32, 3)

        monkeypatch.setattr("uda_seg.inference.folders.read_frames", read_frames)
        predict_files(predictor, "clips/long.mkv", "out")
        assert len(waiting) == 20 and max(waiting) <= 3

    def test_each_page_of_a_tiff_is_predicted(self, predictor, photo):
        tifffile.imwrite("stack.tif", np.stack([photo, photo[::-1]]), photometric="rgb")
        assert predict_files(predictor, "stack.tif", "out") == (2, [])
        np.testing.assert_array_equal(read("out/masks/stack/000001.png"), predictor.predict(photo[::-1]))


class TestReading:
    @pytest.mark.parametrize(("intensity", "factor"), [((0, 1020), 4), ("full", 257), (None, 16)])
    def test_deep_files_are_scaled_as_the_checkpoint_says(self, trained, predictor, photo, intensity, factor, capsys):
        tifffile.imwrite("deep.tif", np.dstack([0 * photo[..., 0], photo[..., ::-1]]).astype(np.uint16) * factor)
        bright = np.linspace(0, 255 * factor, 96 * 128 * 4).reshape(96, 128, 4)  # shows the sensor's range
        tifffile.imwrite("bright.tif", bright.astype(np.uint16))
        model = uda_seg.load(reframed(trained, intensity=intensity, bands=(3, 2, 1)))
        predict_files(model, ["deep.tif", "bright.tif"], "out")
        assert (read("out/masks/deep.png") == predictor.predict(photo)).mean() > 0.995
        assert ("intensity=[0, 4095]" in capsys.readouterr().out) == (intensity is None)

    def test_a_mosaic_is_asked_about_and_the_answer_gives_its_parts_masks(self, trained, photo, tmp_path):
        path = reframed(trained, size=120, native_sizes=((96, 128), (96, 128)))
        put(tmp_path / "mosaic.png", np.tile(photo, (3, 3, 1)))
        with pytest.raises(UserError, match=r"mosaic\.png is 384×288") as error:
            predict_files(uda_seg.load(path), "mosaic.png", "out")
        assert re.findall(r"size=(\w+)", str(error.value)) == ["120", "360"] and not Path("out").exists()
        wanted, agreement = np.tile(uda_seg.load(path).predict(photo), (3, 3)), {}
        for size in (120, 360):
            predict_files(uda_seg.load(path, size=size), "mosaic.png", str(size))
            agreement[size] = (read(f"{size}/masks/mosaic.png") == wanted).mean()
        assert agreement[360] > agreement[120] + 0.1
        assert predict_files(uda_seg.load(reframed(trained, size=120, native_sizes=None)), "mosaic.png", "out").done


@pytest.mark.parametrize("classes", [["pavement", "crack"], ["crack", "pavement"], ["cell", "background"]])
def test_an_overlay_leaves_the_background_clear_and_shows_the_legends_colours(classes):
    ground = 0 if classes[0] == "pavement" else 1
    pixels, labels = np.full((40, 40, 3), (0, 200, 0), np.uint8), np.full((40, 40), ground, np.uint8)
    labels[5:, : 35 if "background" in classes else 10] = 1 - ground
    found, colour = np.array(overlay(pixels, labels, palette(classes))), palette(classes)[1 - ground]
    assert (found[labels == ground] == pixels[0, 0]).all() and (found[5, 4] == colour).all()
    hues = Image.fromarray(np.array([[found[20, 4], colour]])).convert("HSV").getchannel(0)
    assert np.ptp(hues) <= 1 and (found[20, 4] != colour).any()


@given(*[st.integers(1, 90)] * 4, st.sampled_from(["bicubic", "bilinear"]))
def test_images_are_resized_as_pillow_resizes_floats(height, width, new_height, new_width, mode):
    pixels = noise(height, width, 3)
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1)]
    wanted = np.stack([plane.resize((new_width, new_height), Image.Resampling[mode.upper()]) for plane in planes])
    found = antialiased(torch.from_numpy(pixels).permute(2, 0, 1)[None], (new_height, new_width), mode)
    np.testing.assert_allclose(found[0], wanted.clip(0, 255), atol=1e-3)
