"""Which images `suggest` picks, and that corrections to its drafts are what is read, and are never lost."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import uda_seg
from uda_seg import Domain, UserError, suggest
from uda_seg.analysis.suggestion import unlabelled_stretches
from uda_seg.data.listing import Sample, samples_of
from uda_seg.data.synthetic import CLASSES
from uda_seg.inference.drafts import DraftFolder, corrected_labels

from .helpers import command, noise, put, street_images
from .test_evaluate import read, taught  # noqa: F401
from .test_predict import film, tree


def test_it_spreads_its_picks_and_puts_a_later_round_between_them(trained, streets):
    def picks(run, output):
        return [int(each["name"][:4]) for each in suggest(checkpoint=run, count=2, output=output)["images"]]

    assert picks(trained, "first") == [5, 15]
    keys = {"images": "first/images", "labels": "first/labels", "run_dir": "better"}
    uda_seg.finetune("trainer.max_steps=1", "logger=none", checkpoint=trained, **keys)
    assert picks("better", "second") == [2, 12]


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(1, 12))
def test_stretches_are_as_many_as_asked_and_hold_no_labelled_image(labelled, count):
    stretches = [range(len(labelled))[each] for each in unlabelled_stretches(labelled, count)]
    images = [index for stretch in stretches for index in stretch]
    assert len(stretches) == min(count, labelled.count(False)) and all(stretches)
    assert images == sorted(set(images)) and not any(labelled[index] for index in images)


def labels_read(folder, labels, classes):
    domain = Domain(images=f"{folder}/images", labels=labels)
    return [domain.read_labels(sample, domain.mapper(classes)) for sample in samples_of(domain.list_labelled())]


@pytest.fixture(scope="module")
def suggested(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggested") / "to_label"
    assert command("suggest", f"checkpoint={trained}", "count=3", f"output={folder}") == 0
    return folder


@pytest.fixture
def drafts(suggested):
    shutil.copytree(suggested, "to_label")
    return sorted(path.stem for path in Path("to_label/images").iterdir())


def test_it_copies_the_images_and_drafts_their_labels_in_each_form(trained, streets, drafts):
    originals = [streets / f"real/rgb/{name}.png" for name in drafts]
    assert [each.read_bytes() for each in originals] == [data for _, data in sorted(tree("to_label/images").items())]
    wanted = np.stack(list(map(uda_seg.load(trained).predict, originals)))
    assert len(wanted) == 3 and (labels_read("to_label", "to_label/labels", CLASSES) == wanted).all()
    for form in ("polygons", "coco.json"):
        assert (labels_read("to_label", f"to_label/{form}", CLASSES) == wanted).mean() > 0.95
    shapes = Path(f"to_label/polygons/{drafts[0]}.json")
    assert (shapes.parent / json.loads(shapes.read_text())["imagePath"]).exists()
    assert all(each["reason"] for each in json.loads(Path("to_label/suggestions.json").read_text())["images"])


@pytest.mark.parametrize("classes", [["background", "cell", "nucleus"], ["soil", "crop", "weed"]])
def test_polygons_keep_holes_and_thin_lines(classes, tmp_path):
    labels = np.zeros((60, 80), np.uint8)
    labels[10:50, 10:50], labels[15:45, 15:45], labels[25:35, 25:35], labels[5:55, 70] = 1, 0, 2, 1
    sample = Sample("a.png", str(put(tmp_path / "a.png", noise(60, 80, 3))))
    DraftFolder("out").write_drafts([sample], [labels], classes)
    np.testing.assert_array_equal(labels_read("out", "out/polygons", classes)[0], labels)


def test_a_frame_and_a_page_keep_their_values(trained, streets, tmp_path):
    frames = street_images(streets).permute(0, 2, 3, 1).numpy()
    film("footage/drive.mkv", frames[:2])
    tifffile.imwrite("footage/stack.tif", frames[2:4].astype(np.uint16) * 16, photometric="rgb")
    found = suggest(checkpoint=trained, input="footage", output="out", count=9)
    assert len(found["images"]) == 4 and "<img" in found._repr_html_()
    np.testing.assert_array_equal(read("out/images/drive_000001.png"), frames[1])
    np.testing.assert_array_equal(tifffile.imread("out/images/stack_000001.tif") // 16, frames[3])


def test_it_leaves_out_what_has_labels(taught, streets):  # noqa: F811
    found = suggest(checkpoint=taught, input=streets / "real/val", output="out")
    assert sorted(each["name"] for each in found["images"]) == ["0000.png", "0002.png", "0004.png"]


def test_it_looks_at_no_more_than_most_images(trained):
    assert suggest(checkpoint=trained, output="out", count=1, most_images=4)["candidates"] == 4


def test_its_masks_do_not_join_the_target(trained, own_streets):
    with pytest.raises(UserError, match="Choose another output"):
        suggest(checkpoint=trained, data_root="streets", output="streets/real/rgb/to_label")


def edit(path):
    if path.endswith(".png"):
        Image.new("L", (128, 96)).save(path)
    else:
        Path(path).write_text(f"{Path(path).read_text() if Path(path).exists() else '{}'} ")


@pytest.mark.parametrize("file", ["labels/{}.png", "polygons/{}.json", "coco.json", "images/{}.json"])
def test_a_correction_is_what_is_read_and_is_never_replaced(trained, drafts, file):
    edit(f"to_label/{file.format(drafts[0])}")
    assert corrected_labels("to_label/labels") == Path("to_label", file.partition("/")[0])
    before = tree("to_label")
    with pytest.raises(UserError, match="Choose another output"):
        suggest(checkpoint=trained, output="to_label", overwrite=True)
    assert tree("to_label") == before


@pytest.mark.parametrize("edited", [["labels/{}.png", "coco.json"], ["labels/{}.json"]])
def test_corrections_that_drafts_would_hide_are_named(drafts, edited):
    for file in edited:
        edit(f"to_label/{file.format(drafts[0])}")
    with pytest.raises(UserError, match=edited[-1].format(drafts[0])):
        corrected_labels("to_label/labels")


def test_untouched_drafts_are_replaced_whole_on_request(trained, drafts):
    with pytest.raises(UserError, match="overwrite=true"):
        suggest(checkpoint=trained, output="to_label", count=1)
    suggest(checkpoint=trained, output="to_label", count=1, overwrite=True)
    assert [len(tree(f"to_label/{name}")) for name in ("images", "labels", "polygons")] == [1, 1, 1]


def test_the_loop_learns_from_corrected_polygons_and_then_leaves_their_images_out(trained, streets, drafts):
    shapes = Path(f"to_label/polygons/{drafts[0]}.json")
    content = json.loads(shapes.read_text())
    content["shapes"].append({"label": "puddle", "points": [[5, 5], [40, 5], [40, 40]]})
    shapes.write_text(json.dumps(content))
    keys = {"images": "to_label/images", "labels": "to_label/labels", "run_dir": "better"}
    uda_seg.finetune("trainer.max_steps=1", "logger=none", checkpoint=trained, **keys)
    assert uda_seg.load("better").classes == (*CLASSES, "puddle")
    assert suggest(checkpoint="better", output="again", count=1)["left_out"] == [f"{name}.png" for name in drafts]
