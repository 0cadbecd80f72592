"""Labels as annotation tools export them."""

import base64
import io
import json
import shutil

import numpy as np
import pytest
from matplotlib.path import Path as Outline
from PIL import Image, ImageFilter
from pycocotools import mask as rle
from pycocotools.coco import COCO

from uda_seg import AdaptationDataModule, Cache, Domain, UserError, check_data
from uda_seg.data.class_counts import count_classes
from uda_seg.data.domain import samples_of
from uda_seg.data.fingerprint import fingerprint

from .helpers import noise, put
from .layouts import SIZE, stripes

HEIGHT, WIDTH = SIZE
CLASSES = ("background", "crack", "rust")
# The second shape covers a part of the first, and the image b has none.
SHAPES = [("rust", [(4, 3), (40, 6), (35, 30), (8, 25)]), ("crack", [(25, 12), (60, 4), (55, 33)])]
FORMATS = ["coco", "labelme", "yolo"]


def painted(shapes):
    """Which pixel centres each shape holds, by matplotlib."""
    labels, centres = np.zeros(SIZE, np.uint8), np.dstack(np.mgrid[:HEIGHT, :WIDTH][::-1]).reshape(-1, 2) + 0.5
    for name, points in shapes:
        labels[Outline(points).contains_points(centres).reshape(SIZE)] = CLASSES.index(name)
    return labels


def assert_same_but_for_edges(labels, wanted):
    low, high = (
        np.array(Image.fromarray(wanted).filter(kind(3))) for kind in (ImageFilter.MinFilter, ImageFilter.MaxFilter)
    )
    np.testing.assert_array_equal(labels[low == high], wanted[low == high])


def coco_of(outlines):
    return {
        "images": [
            {"id": index, "file_name": f"C:\\shots\\{name}.jpg", "height": HEIGHT, "width": WIDTH}
            for index, name in enumerate("ab")
        ],
        "categories": [
            {"id": 7, "name": "rust", "supercategory": "defects"},
            {"id": 0, "name": "defects", "supercategory": "none"},
            {"id": 3, "name": "crack", "supercategory": "defects"},
        ],
        "annotations": [
            {
                "id": 50 + index,
                "image_id": 0,
                "category_id": {"crack": 3, "rust": 7}[name],
                "segmentation": outline,
                "bbox": [1, 1, 9, 9],
            }
            for index, (name, outline) in enumerate(outlines)
        ],
    }


def write_labelme(path, shapes):
    path.write_text(json.dumps({"shapes": shapes, "imageHeight": HEIGHT, "imageWidth": WIDTH}))


def export(root, kind, shapes=SHAPES, seed=0):
    """Writes two images and their labels, and gives the path of the labels."""
    for index, name in enumerate("ab"):
        put(root / f"images/{name}.jpg", noise(*SIZE, 3, seed=seed + index))
    if kind == "coco":
        content = coco_of([(name, [np.ravel(points).tolist()]) for name, points in shapes])
        (root / "coco.json").write_text(json.dumps(content))
        return root / "coco.json"
    if kind == "labelme":
        write_labelme(root / "images/a.json", [{"label": name, "points": points} for name, points in shapes])
        write_labelme(root / "images/b.json", [])
        return root / "images"
    (root / "labels").mkdir(exist_ok=True)
    rows = [[CLASSES.index(name) - 1, *np.ravel(np.divide(points, (WIDTH, HEIGHT)))] for name, points in shapes]
    (root / "labels/a.txt").write_text("\n".join(" ".join(map(str, row)) for row in rows))
    (root / "labels/b.txt").write_text("")
    (root / "data.yaml").write_text("nc: 2\nnames: [crack, rust]")
    return root / "labels"


def read(root, labels, **keys):
    domain = Domain(images=root / "images", labels=labels, **keys)
    samples, classes = samples_of(domain.list_labelled()), domain.classes()
    return classes, [domain.read_labels(sample, domain.mapper(classes)) for sample in samples]


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_shapes_and_their_names(tmp_path, kind):
    labels = export(tmp_path, kind)
    before = sorted(tmp_path.rglob("*"))
    classes, [first, second] = read(tmp_path, labels)
    assert classes == CLASSES and not second.any() and sorted(tmp_path.rglob("*")) == before
    assert_same_but_for_edges(first, painted(SHAPES))


def test_coco_agrees_with_pycocotools_in_every_encoding(tmp_path):
    path, blob = export(tmp_path, "coco"), np.asfortranarray(noise(*SIZE) > 230).astype(np.uint8)
    code = rle.encode(blob) | {"counts": rle.encode(blob)["counts"].decode()}
    runs = {"size": list(SIZE), "counts": [100, 30, 500, 9, HEIGHT * WIDTH - 639]}
    two_parts = [[1.5, 2.2, 20, 3, 9, 30.7], [40, 5, 63, 9, 50, 36]]
    path.write_text(json.dumps(coco_of([("rust", two_parts), ("crack", code), ("rust", runs)])))
    reference, wanted = COCO(path), np.zeros(SIZE)
    for entry in reference.anns.values():
        wanted[reference.annToMask(entry) > 0] = {3: 1, 7: 2}[entry["category_id"]]
    np.testing.assert_array_equal(read(tmp_path, path)[1][0], wanted)


def test_each_labelme_shape_with_an_area_is_drawn(tmp_path):
    labels, patch, wanted = export(tmp_path, "labelme"), io.BytesIO(), np.zeros(SIZE, np.uint8)
    Image.fromarray(np.triu(np.ones((12, 12), np.uint8))).save(patch, "PNG")
    shapes = [
        {"label": "crack", "shape_type": "rectangle", "points": [[20, 14], [2, 3]]},
        {"label": "rust", "shape_type": "circle", "points": [[60, 10], [60, 18]]},
        {"label": "__ignore__", "shape_type": "oriented_rectangle", "points": [[2, 22], [14, 22], [14, 33], [2, 33]]},
        {
            "label": "rust",
            "shape_type": "mask",
            "points": [[30, 20], [41, 31]],
            "mask": base64.b64encode(patch.getvalue()).decode(),
        },
        {"label": "tip", "shape_type": "point", "points": [[5, 5]]},
    ]
    write_labelme(labels / "a.json", shapes)
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    wanted[3:15, 2:21], wanted[np.hypot(x - 60, y - 10) <= 8], wanted[22:34, 2:15] = 1, 2, 255
    wanted[20:32, 30:42] = 2 * np.triu(np.ones((12, 12)))
    with pytest.raises(UserError, match=r"a\.json: shape 5 is a point"):
        read(tmp_path, labels)
    classes, [first, _] = read(tmp_path, labels, label_map={"ignore": "tip"})
    assert classes == CLASSES
    assert_same_but_for_edges(first, wanted)


@pytest.mark.parametrize(
    ("label_map", "classes", "indices"),
    [
        ({"defect": ["crack", "rust"]}, ("background", "defect"), [0, 1, 1]),
        ({"ignore": "crack"}, ("background", "rust"), [0, 255, 1]),
        ({"oxide": "rust", "wall": "background"}, ("oxide", "wall", "crack"), [1, 2, 0]),
        ({"wall": 0, "rust": "rust", "gap": "crack"}, ("wall", "rust", "gap"), [0, 2, 1]),
        ({"wall": 0, "rust": 128, "crack": 255}, ("wall", "rust", "crack"), [0, 2, 1]),
    ],
)
def test_a_map_renames_merges_and_ignores(tmp_path, label_map, classes, indices):
    path = export(tmp_path, "coco")
    found, [labels, _] = read(tmp_path, path, label_map=label_map)
    assert found == classes
    np.testing.assert_array_equal(labels, np.take(indices, read(tmp_path, path)[1][0]))


def test_a_misspelt_name_and_a_background_of_no_class_are_refused(tmp_path):
    keys = {"images": tmp_path / "images", "labels": export(tmp_path, "coco")}
    target = Domain(images=tmp_path / "images")
    assert "Did you mean crack" in check_data(Domain(**keys, label_map={"gap": "crak"}), target).faults[0]
    assert "no class: 'background'" in check_data(Domain(**keys), target, ["sky", "road", "crack", "rust"]).faults[0]


@pytest.mark.parametrize("kind", FORMATS)
def test_validation_labels_pass_by_name(tmp_path, kind):
    put(tmp_path / "sim/images/a.jpg", noise(*SIZE, 3, seed=9))
    put(tmp_path / "sim/masks/a.png", stripes([0, 7, 9]))
    source = Domain(
        images=tmp_path / "sim/images", labels=tmp_path / "sim/masks", label_map={"wall": 0, "rust": 7, "crack": 9}
    )
    target = Domain(images=tmp_path / "real/images", val_labels=export(tmp_path / "real", kind))
    data = AdaptationDataModule(source, target, crop=16)
    data.verify_labelled()
    assert_same_but_for_edges(next(iter(data.validation)).labels[0].numpy(), np.uint8([0, 2, 1])[painted(SHAPES)])


@pytest.mark.parametrize(
    "table",
    [
        "Pixel Value, Class\n0, background\n1, no\n2, 010\n",
        "\ufeffClass;Note;Pixel Value\r\n010;;2\r\nno;x;1.0\r\nbackground;;0\r\n;;",
    ],
)
def test_roboflows_table_names_the_masks_beside_it(tmp_path, table):
    put(tmp_path / "images/a_jpg.rf.1f.jpg", noise(*SIZE, 3))
    put(tmp_path / "images/a_jpg.rf.1f_mask.png", stripes([0, 2, 1]))
    (tmp_path / "images/_classes.csv").write_text(table)
    classes, [labels] = read(tmp_path, tmp_path / "images")
    assert classes == ("background", "no", "010") and (labels == stripes([0, 2, 1])).all()
    assert (read(tmp_path, tmp_path / "images", label_map={"a": [0, 1], "b": 2})[1] == stripes([0, 1, 0])).all()
    assert len(samples_of(Domain(images=tmp_path / "images").list_unlabelled())) == 1


def test_yolos_names_stay_text(tmp_path):
    labels = export(tmp_path, "yolo")
    (tmp_path / "data.yaml").write_text("names:\n  1: 1.10\n  0: no\n", "utf-8-sig")
    assert read(tmp_path, labels)[0] == ("background", "no", "1.10")


ENTRY = {"coco": r"coco\.json: annotation 50 of .*a\.jpg", "labelme": r"a\.json: shape 1", "yolo": r"a\.txt: line 1"}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize(
    ("points", "cause"), [([(1, 1), (9, 9)], "(2|two) points"), ([(1, 1), (9, 1), (640, 9)], "outside the image")]
)
def test_a_broken_shape_is_named_and_can_be_excluded(tmp_path, kind, points, cause):
    labels = export(tmp_path, kind, [("rust", points), *SHAPES])
    with pytest.raises(UserError, match=f"{ENTRY[kind]}.*{cause}"):
        read(tmp_path, labels)
    assert len(samples_of(Domain(images=tmp_path / "images", labels=labels, exclude="a").list_labelled())) == 1


@pytest.mark.parametrize(
    ("kind", "name", "change", "message"),
    [
        ("coco", "coco.json", lambda text: text[:200], r"coco\.json is cut off"),
        ("labelme", "images/a.json", lambda text: text[:50], r"a\.json is cut off"),
        ("coco", "coco.json", lambda text: text.replace("b.jpg", "c.jpg"), r"b\.jpg has no label"),
        ("coco", "coco.json", lambda text: text.replace('"height": 36', '"height": 72'), r"a\.jpg is 64×72 but"),
        ("labelme", "images/a.json", lambda text: text.replace('ght": 36', 'ght": 72'), r"a\.json is 64×72 but"),
        ("coco", "coco.json", lambda _: json.dumps(coco_of([("rust", [])])), "boxes alone"),
        ("yolo", "labels/a.txt", lambda _: "0 0.5 0.5 0.2 0.2", "boxes alone"),
        ("yolo", "labels/a.txt", lambda text: "5" + text[1:], "class 5 has no name"),
        ("coco", "coco.json", lambda _: "[]", "not a COCO file"),
        ("coco", "coco.json", lambda _: json.dumps(coco_of([("rust", {"size": SIZE, "counts": "52"})])), "not cover"),
    ],
)
def test_a_broken_file_is_named_with_the_cause(tmp_path, kind, name, change, message):
    labels = export(tmp_path, kind)
    (tmp_path / name).write_text(change((tmp_path / name).read_text()))
    with pytest.raises(UserError, match=message):
        read(tmp_path, labels)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_large_folders_classes_are_counted_without_drawing(tmp_path, monkeypatch, kind):
    apart = [SHAPES[0], ("crack", [(42, 2), (63, 4), (55, 33)])]
    domain = Domain(images=tmp_path / "images", labels=export(tmp_path, kind, apart))
    monkeypatch.setattr("uda_seg.data.class_counts.MOST_DRAWN", 1)
    monkeypatch.delattr("uda_seg.data.domain.draw_mask")
    counts = count_classes(domain, samples_of(domain.list_labelled()), domain.mapper(CLASSES), 3)
    np.testing.assert_allclose(counts, [np.bincount(painted(apart).ravel()), [HEIGHT * WIDTH, 0, 0]], rtol=0.02)


def test_a_format_that_is_not_read_is_named(tmp_path):
    export(tmp_path, "yolo")
    (tmp_path / "voc").mkdir()
    (tmp_path / "voc/a.xml").write_text("<annotation/>")
    for labels, message in (("voc", r"\.xml files are not read"), ("voc/a.xml", r"a\.xml is not read as labels")):
        with pytest.raises(UserError, match=message):
            read(tmp_path, tmp_path / labels)


@pytest.mark.parametrize("kind", FORMATS)
def test_digests_and_cached_labels_follow_the_shapes_and_not_the_place(tmp_path, kind):
    def state(root, labels):
        source = Domain(images=root / "images", labels=labels)
        data = AdaptationDataModule(source, source, crop=16, cache=Cache(tmp_path, reserve_gb=0))
        pool = data.source_pool
        return fingerprint(pool.groups), pool.labels(pool.samples[0], data.mapper)

    labels = export(tmp_path / "here", kind)
    digests, _ = state(tmp_path / "here", labels)
    moved = shutil.copytree(tmp_path / "here", tmp_path / "there")
    assert state(moved, moved / labels.name)[0] == digests
    changed, cached = state(tmp_path / "here", export(tmp_path / "here", kind, SHAPES[::-1]))
    assert changed["0/a.jpg"] != digests["0/a.jpg"] and changed["0/b.jpg"] == digests["0/b.jpg"]
    assert_same_but_for_edges(cached, painted(SHAPES[::-1]))
