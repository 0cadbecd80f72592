"""Users' files, as they are really saved."""

import unicodedata

import numpy as np
import pytest
from PIL import Image

from uda_seg import Domain, ScoredImages, UserError
from uda_seg.data.domain import samples_of, upgraded_domain
from uda_seg.data.formats.images import read_image, upright_size

from .helpers import noise, put
from .layouts import SIZE, paletted, stripes, write_deep_png

CLEAN = stripes([0, 1, 0, 2])
BINARY = stripes([0, 1, 0, 0])
THREE = ["back ground", "crack", "rust"]
COLOURS = np.array([[0, 0, 0], [255, 0, 0], [0, 200, 90]], np.uint8)
BY_COLOUR = {"back ground": "#000000", "crack": "#FF0000", "rust": "#00c85a"}
BY_LEVEL = {"back ground": 0, "crack": 128, "rust": 255}
WHITE = {"back ground": 0, "crack": 255}
ZERO = np.zeros_like(CLEAN)
LEVELS = np.array([0, 128, 255], np.uint8)


def read_all(root, classes=None, **keys):
    domain = Domain(images=root / "rgb", labels=root / "masks", **keys)
    images = ScoredImages(domain, samples_of(domain.list_labelled()), domain.mapper(domain.classes(classes)))
    images.verify()
    return [images.read(sample).labels[0].numpy() for sample in images.samples]


MASK_FORMS = {
    "grey": ("png", CLEAN, None, CLEAN),
    "palette": ("png", paletted(CLEAN, noise(256, 3)), None, CLEAN),
    "2-bit palette": ("png", paletted(CLEAN, COLOURS), None, CLEAN),
    "4-bit palette": ("png", paletted(CLEAN, noise(16, 3)), None, CLEAN),
    "palette by colour": ("png", paletted(2 - CLEAN, COLOURS[::-1]), BY_COLOUR, CLEAN),
    "palette of greys": ("png", paletted(CLEAN, LEVELS.repeat(3)), BY_LEVEL, CLEAN),
    "16-bit": ("png", CLEAN.astype(np.uint16) * 300, dict(zip(THREE, (0, 300, 600), strict=True)), CLEAN),
    "32-bit tiff": ("tif", CLEAN.astype(np.int32), None, CLEAN),
    "gif of greys": ("gif", LEVELS[CLEAN], BY_LEVEL, CLEAN),
    "gif that skips an index": ("gif", stripes([0, 2]), None, stripes([0, 2])),
    "gif of colours": ("gif", COLOURS[CLEAN], BY_COLOUR, CLEAN),
    "bmp": ("BMP", CLEAN, None, CLEAN),
    "pgm": ("pgm", CLEAN, None, CLEAN),
    "1-bit as 0/255": ("png", BINARY.astype(bool), WHITE, BINARY),
    "1-bit as indices": ("png", BINARY.astype(bool), None, BINARY),
    "0/255": ("png", 255 * BINARY, WHITE, BINARY),
    "0/255 by colour": ("png", 255 * BINARY, {"a": "#000000", "b": "#ffffff"}, BINARY),
    "green channel": ("png", np.dstack([ZERO, CLEAN, ZERO]), None, CLEAN),
    "red of rgba": ("png", np.dstack([CLEAN, ZERO, ZERO, ZERO + 255]), None, CLEAN),
    "equal channels": ("png", np.dstack([CLEAN] * 3), None, CLEAN),
    "grey and alpha": ("png", np.dstack([CLEAN, ZERO + 255]), None, CLEAN),
    "colours": ("png", COLOURS[CLEAN], BY_COLOUR, CLEAN),
    "numbers and colours": (
        "png",
        COLOURS[CLEAN],
        {"a": 0, "b": [255, "#ff0000"], "ignore": "#00c85a"},
        stripes([0, 1, 0, 255]),
    ),
}


@pytest.mark.parametrize("form", MASK_FORMS)
def test_each_form_of_mask_gives_the_clean_labels(tmp_path, form):
    extension, mask, label_map, wanted = MASK_FORMS[form]
    put(tmp_path / "rgb/a.jpg", noise(*SIZE, 3))
    put(tmp_path / f"masks/a.{extension}", mask)
    np.testing.assert_array_equal(read_all(tmp_path, None if label_map else THREE, label_map=label_map), [wanted])


def test_16_bit_colour_masks_keep_their_low_bytes(tmp_path):
    put(tmp_path / "rgb/a.jpg", noise(*SIZE, 3))
    write_deep_png(tmp_path / "masks/a.png", np.dstack([CLEAN, ZERO, ZERO]))
    np.testing.assert_array_equal(read_all(tmp_path, THREE), [CLEAN])


AMBIGUOUS = {
    "only 0 and 255": ({"a.png": 255 * BINARY}, None),
    "JPEG": ({"a.jpg": CLEAN}, None),
    "antialiasing": ({"a.png": np.array(Image.fromarray(255 * stripes([0, 1], (4, 4))).resize(SIZE[::-1]))}, WHITE),
    "belong to no class: 2": ({"a.png": CLEAN}, {"x": 0, "y": 1}),
    "two masks": ({"a.png": CLEAN, "a.bmp": CLEAN}, None),
    "but its image": ({"a.png": CLEAN[:10]}, None),
    "has no label": ({"b.png": CLEAN}, None),
    "alpha channel": ({"a.png": np.dstack([ZERO, ZERO, ZERO, CLEAN])}, None),
    "palette=index": ({"a.png": paletted(BINARY, [[0] * 3, [2] * 3])}, None),
    "is ignored": ({"a.png": ZERO + 9}, {"x": 0, "y": 1, "ignore": 9}),
    "fractions": ({"a.tif": CLEAN.astype(np.float32) / 2}, None),
}


@pytest.mark.parametrize("cause", AMBIGUOUS)
def test_an_ambiguous_mask_gets_a_message_that_names_the_cause(tmp_path, cause):
    masks, label_map = AMBIGUOUS[cause]
    put(tmp_path / "rgb/a.jpg", noise(*SIZE, 3))
    for name, mask in masks.items():
        put(tmp_path / "masks" / name, mask)
    with pytest.raises(UserError, match=cause) as error:
        read_all(tmp_path, None if label_map else THREE, label_map=label_map)
    assert str(tmp_path) in str(error.value)


def test_palettes_that_number_their_colours_differently_are_refused(tmp_path):
    for name, colour in (("a", 1), ("b", 2)):
        put(tmp_path / f"rgb/{name}.jpg", noise(*SIZE, 3))
        put(tmp_path / f"masks/{name}.png", paletted(BINARY, COLOURS[[0, colour]]))
    with pytest.raises(UserError, match=r"#ff0000 in .*a.png but #00c85a"):
        read_all(tmp_path, THREE)
    np.testing.assert_array_equal(read_all(tmp_path, label_map=BY_COLOUR), [BINARY, 2 * BINARY])


def test_names_pair_across_folders_extensions_and_suffixes(tmp_path):
    names = ["a b", "sub/a b", "sub/deeper/été", "x.y"]
    for index, name in enumerate(names):
        put(tmp_path / f"rgb/{name}_rgb.JPG", noise(*SIZE, 3))
        put(tmp_path / unicodedata.normalize("NFD", f"masks/{name}_mask.png"), ZERO + index)
    for stray in (".DS_Store", "Thumbs.db", "._a b_rgb.JPG", "notes.txt"):
        (tmp_path / "rgb" / stray).write_text("stray")
    (tmp_path / "rgb/loop").symlink_to(tmp_path / "rgb")
    assert [labels.max() for labels in read_all(tmp_path, list("abcd"))] == [0, 1, 2, 3]


def test_images_and_masks_may_share_a_folder(tmp_path):
    put(tmp_path / "a.png", noise(*SIZE, 3))
    put(tmp_path / "a_mask.png", CLEAN)
    [sample] = samples_of(Domain(images=tmp_path, labels=tmp_path, label_suffix="_mask.png").list_labelled())
    assert (sample.name, sample.label) == ("a.png", str(tmp_path / "a_mask.png"))


@pytest.mark.parametrize("extension", ["png", "tiff", "bmp", "webp", "ppm"])
def test_lossless_images_read_exactly(tmp_path, extension):
    pixels = noise(*SIZE, 3)
    np.testing.assert_array_equal(read_image(put(tmp_path / f"a.{extension}", pixels, lossless=True)), pixels)


def test_grey_alpha_and_16_bit_images_become_rgb(tmp_path):
    grey = noise(*SIZE)
    forms = {"a.png": grey, "b.png": np.dstack([grey] * 3 + [ZERO + 9])}
    forms |= {f"c.{extension}": grey.astype(np.uint16) * 257 for extension in ("png", "tif", "pgm")}
    paths = [put(tmp_path / name, pixels) for name, pixels in forms.items()]
    write_deep_png(tmp_path / "d.png", np.dstack([grey.astype(np.uint16) * 257] * 3))
    for path in (*paths, tmp_path / "d.png"):
        np.testing.assert_array_equal(read_image(path), np.dstack([grey] * 3))


@pytest.mark.parametrize("extension", ["jpg", "png", "tif", "webp"])
def test_exif_rotation_is_applied_to_pixels_and_size_alike(tmp_path, extension):
    upright, exif = np.dstack([100 * CLEAN] * 3), Image.Exif()
    exif[274] = 6
    path = (
        put(tmp_path / f"a.{extension}", np.rot90(upright).copy(), exif=exif, quality=100)
        if extension != "tif"
        else put(tmp_path / "a.tif", np.rot90(upright).copy(), exif=exif)
    )
    assert upright_size(path) == SIZE
    np.testing.assert_allclose(read_image(path), upright, atol=6)


def test_broken_and_oversized_files_are_named(tmp_path, monkeypatch):
    path = put(tmp_path / "a.png", noise(*SIZE, 3))
    with monkeypatch.context() as patch, pytest.raises(UserError, match="the limit"):
        patch.setattr("uda_seg.data.formats.arrays.MAX_PIXELS", 100)
        read_image(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match=r"a\.png cannot be read"):
        read_image(path)


def test_the_limit_on_classes():
    assert len(Domain().classes(range(255))) == 255
    with pytest.raises(UserError, match="from 2 to 255"):
        Domain().classes(range(256))


@pytest.mark.parametrize(
    ("image", "mask", "rule"),
    [
        (
            "rgb/rgb_{}.png",
            "masks/semantic_segmentation_{}.png",
            "rgb_NAME.png pairs with semantic_segmentation_NAME.png",
        ),
        ("rgb/img{}.jpg", "masks/m{}_x.png", "imgNAME.jpg pairs with mNAME_x.png"),
        (
            "all/rgb_{}.png",
            "all/semantic_segmentation_{}.png",
            "rgb_NAME.png pairs with semantic_segmentation_NAME.png",
        ),
        ("all/b_{}.png", "all/a_{}.png", "b_NAME.png pairs with a_NAME.png"),
        ("all/{}.bmp", "all/{}.png", None),
        ("all/{}.png", "all/{}.bmp", None),
    ],
)
def test_names_pair_by_what_they_share(tmp_path, image, mask, rule):
    pairs = [(tmp_path / image.format(number), tmp_path / mask.format(number)) for number in ("0008", "0009", "0010")]
    for paths in pairs:
        put(paths[0], noise(*SIZE, 3)), put(paths[1], CLEAN)
    (pairs[0][1].parent / "semantic_segmentation_labels_0008.json").write_text("{}")
    [listing] = Domain(images=pairs[0][0].parent, labels=pairs[0][1].parent).list_labelled()
    assert [(sample.image, sample.label) for sample in samples_of([listing])] == [
        tuple(map(str, each)) for each in pairs
    ]
    assert listing.notes == ([f"{rule}."] if rule else [])


@pytest.mark.parametrize("follows", ["upright", "stored"])
def test_a_mask_without_exif_follows_what_the_other_pairs_show(tmp_path, follows):
    def save(name, orientation, quarter_turns):
        exif, stored = Image.Exif(), np.rot90(CLEAN, quarter_turns).copy()
        exif[274] = orientation
        put(tmp_path / f"rgb/{name}.jpg", noise(*stored.shape, 3), exif=exif)
        put(tmp_path / f"masks/{name}.png", CLEAN if follows == "upright" else stored)

    save("a", 3, 2)
    with pytest.raises(UserError, match=r"a\.jpg has an EXIF rotation.*mask_orientation=upright"):
        read_all(tmp_path, THREE)
    np.testing.assert_array_equal(read_all(tmp_path, THREE, mask_orientation=follows), [CLEAN])
    np.testing.assert_array_equal(
        read_all(tmp_path, THREE, **upgraded_domain({})), [Image.open(tmp_path / "masks/a.png")]
    )
    save("b", 6, 1)
    np.testing.assert_array_equal(read_all(tmp_path, THREE), [CLEAN, CLEAN])


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (np.dstack([ZERO, ZERO, ZERO, 255 * BINARY]), {}),
        (np.dstack([ZERO, 255 * BINARY]), {}),
        (paletted(9 - BINARY, np.zeros((10, 3))), {"transparency": 9}),
        (np.dstack([1 - BINARY] * 3), {"transparency": (1, 1, 1)}),
        (9 - 9 * BINARY, {"transparency": 9}),
    ],
)
def test_transparent_pixels_are_a_value_of_their_own(tmp_path, mask, options):
    put(tmp_path / "rgb/a.jpg", noise(*SIZE, 3))
    put(tmp_path / "masks/a.png", mask, **options)
    with pytest.raises(UserError, match="no class: transparent"):
        read_all(tmp_path, label_map={"ink": "#000000", "other": "#010101"})
    np.testing.assert_array_equal(read_all(tmp_path, label_map={"paper": "transparent", "ink": "#000000"}), [BINARY])
