"""What keeps labels out of training, and the faults that `check` and `train` both find."""

import shutil

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

from uda_seg import (
    AdaptationDataModule,
    Augmentation,
    BalancedSampling,
    Domain,
    UserError,
    check,
    check_data,
    fit,
    load,
)
from uda_seg.data.domain import samples_of, upgraded_domain
from uda_seg.data.fingerprint import fingerprint
from uda_seg.files import digest
from uda_seg.models.weights import weights_file
from uda_seg.priors.tables import cached
from uda_seg.reporting.findings import contact_sheet
from uda_seg.training.resuming import as_it_began

from .helpers import config_of, noise, put, saved, tiny
from .layouts import SIZE, stripes, write_video

CLASSES = ["a", "b", "c"]
MASK = stripes([0, 1, 2])
COLOURED = np.uint8([[0, 0, 0], [200, 0, 0], [0, 200, 90]])[MASK]


def photographs(folder, count=3, seed=0, name="{}.png"):
    for index in range(count):
        put(folder / name.format(index), noise(*SIZE, 3, seed=seed + index))
    return folder


def masks(folder, count=3, mask=MASK, name="{}.png"):
    for index in range(count):
        put(folder / name.format(index), mask)
    return folder


@pytest.fixture
def source(tmp_path):
    return Domain(images=photographs(tmp_path / "sim/rgb", 20), labels=masks(tmp_path / "sim/masks", 20))


@pytest.fixture
def real(tmp_path):
    return photographs(tmp_path / "real", seed=100, name="{}.jpg")


def verified(source, target, classes=CLASSES, **keys):
    data = AdaptationDataModule(source, target, classes=classes, crop=16, **keys)
    data.verify_labelled()
    data.verify_target(frozenset({"target"}))
    return data


def assert_refused_by_both(source, target, message, classes=CLASSES):
    with pytest.raises(UserError, match=message) as error:
        verified(source, target, classes)
    assert str(error.value).splitlines()[0] in "\n".join(check_data(source, target, classes).faults)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("truth/{}.png", {"val_labels": "real/truth"}),
        ("{}_mask.png", {"val_labels": "real"}),
        ("{}_x.png", {"label_suffix": "_x"}),
    ],
)
def test_known_masks_are_left_out_of_the_target(source, real, name, keys):
    masks(real, name=name)
    data = verified(source, Domain(images=real, **keys))
    assert [sample.name for sample in data.target_pool.samples] == ["0.jpg", "1.jpg", "2.jpg"]
    assert any("Left out" in line for line in data.describe())


def test_the_sources_masks_are_left_out_of_a_target_that_holds_them(source, real, tmp_path):
    assert len(verified(source, Domain(images=tmp_path)).target_pool.samples) == 23


@pytest.mark.parametrize(
    ("name", "mask"),
    [
        ("{}_mask.png", MASK),
        ("labels/x{}x7.png", COLOURED),
        ("other/{}.png", COLOURED),
        ("{}x7.png", MASK),
        ("{}_mask.jpg", 255 * stripes([0, 0, 0, 1])),
    ],
)
def test_undeclared_masks_are_refused(source, real, name, mask):
    masks(real, mask=mask, name=name)
    assert_refused_by_both(source, Domain(images=real), "look like masks")


def test_drawings_and_photographs_of_masks_are_images(source, streets, tmp_path):
    verified(source, Domain(images=[streets / "sim/rgb", photographs(tmp_path / "faces", name="mask_{}.png")]))


@pytest.mark.parametrize(
    "copy", [lambda path, to: shutil.copy(path, to / "new.png"), lambda path, to: Image.open(path).save(to / "13.bmp")]
)
def test_a_source_image_is_never_scored_as_the_targets(source, real, tmp_path, copy):
    (tmp_path / "val").mkdir()
    copy(source.images / "13.png", tmp_path / "val")
    labels = masks(tmp_path / "truth", 1, name=next((tmp_path / "val").iterdir()).stem + ".png")
    target = Domain(images=real, val_images=tmp_path / "val", val_labels=labels)
    assert_refused_by_both(source, target, r"13\.png is trained on with its label")
    source.oracle = True
    verified(source, target)


def test_masks_that_teach_nothing_are_refused(source, real):
    masks(source.labels, 20, stripes([1, 255]))
    assert_refused_by_both(source, Domain(images=real), "only the class 'b'")
    put(source.labels / "9.png", MASK)  # which the first sample misses
    verified(source, Domain(images=real))
    source.label_map, source.ignore_unlisted = {"a": 7, "b": 8}, True
    assert_refused_by_both(source, Domain(images=real), "Every pixel")


def test_a_range_or_bands_that_no_file_has_are_refused(source, real):
    assert_refused_by_both(source, Domain(images=real, intensity=[0, 4095]), "have 8 bits")
    assert_refused_by_both(source, Domain(images=masks(real / "grey", mask=noise(*SIZE)), bands=[2, 1, 0]), "one band")


def test_a_folder_of_the_validations_masks_is_no_target(source, real, tmp_path):
    truth = masks(tmp_path / "truth", mask=COLOURED)
    colours = {"a": "#000000", "b": "#c80000", "c": "#00c85a"}
    target = Domain(images=truth, val_images=real, val_labels=truth, label_map=colours)
    assert_refused_by_both(source, target, "holds no images")


@pytest.mark.parametrize(
    ("right", "wrong", "tags"), [("carla", "carla_0_9_14", [13, 1, 10, 7]), ("carla_0_9_14", "carla", [11, 3, 14, 1])]
)
def test_each_version_of_carla_has_its_config(tmp_path, real, right, wrong, tags):
    def domain(name):
        return built_in(name, tmp_path)

    photographs(tmp_path / "carla/images")
    masks(tmp_path / "carla/labels", mask=stripes(tags, SIZE[::-1]).T)
    data = verified(domain(right), Domain(images=real), None)
    labels = data.mapper(data.source.read_mask(data.source_pool.samples[0]))
    assert [data.classes[index] for index in labels[::9, 0]] == ["sky", "building", "car", "road"]
    assert_refused_by_both(domain(wrong), Domain(images=real), f"(?s)in another way.*source={right}\\.", None)


def built_in(source, root):
    return config_of(f"source={source}", f"data_root={root}").source.build()


def test_check_counts_what_is_missing_unused_and_passed_over(downloads, real):
    for name in ("notes.txt", "log.txt", "Thumbs.db"):
        (real / name).write_text("x")
    findings = check_data(built_in("gta5", downloads), Domain(images=real))
    assert findings.notes == [
        "Source: GTA5 has 24,966 such images, and only 8 are here. Is it all unpacked?",
        "Target: Passed over 3 files: 2 .txt, 1 .db.",
    ]
    assert len(repr(findings)) < 100 and "<td>source</td>" in findings._repr_html_()


def test_check_names_masks_without_images_and_restyles_only_on_request(source, real):
    (source.images / "4.png").unlink()
    findings = check_data(source, Domain(images=real), CLASSES)
    assert not findings.faults and f"1 label: {source.labels}/4.png" in findings.notes[0]
    assert contact_sheet(findings, 0.05).width / contact_sheet(findings).width == pytest.approx(4 / 3, abs=0.01)


def test_pictures_are_read_or_named(source, real):
    put(real / "a.avif", noise(*SIZE, 3), speed=10)
    shutil.copy(real / "0.jpg", real / "b.jfif")
    (real / "0.dng").write_text("the original of 0.jpg")
    assert check_data(source, Domain(images=real), CLASSES).surveys["target"].sizes == {SIZE: 5}
    (real / "c.HEIC").write_text("x")
    assert_refused_by_both(source, Domain(images=real), r"c\.HEIC is in the format HEIC")
    assert len(samples_of(Domain(**upgraded_domain({"images": real})).list_unlabelled())) == 3


def test_a_videos_frames_are_spread_over_it(source, tmp_path):
    frames = [np.full((32, 32, 3), index, np.uint8) for index in range(250)]
    clip = write_video(tmp_path / "clips/a.mp4", frames)
    data = verified(source, Domain(images=clip))
    pool = data.target_pool
    assert [sample.frame for sample in pool.samples] == [index * 5 // 2 for index in range(100)]
    assert pool.image(pool.samples[50]).mean() == pytest.approx(125, abs=2)
    assert "100 of the 250 frames" in data.describe()[0]
    before = fingerprint(pool.groups)
    assert fingerprint([samples_of(Domain(images=clip.parent).list_unlabelled())]) == before
    write_video(clip, frames[::-1])
    assert not set(fingerprint(pool.groups).values()) & set(before.values())
    assert Domain(images=clip.parent, exclude="a.mp4").excludes(pool.samples[3].name)


def test_a_stacks_pages_pair_with_those_of_its_mask(tmp_path, real):
    pages, labels = noise(5, *SIZE), np.stack([np.roll(MASK, 5 * page, 1) for page in range(5)])
    for name, stack in (("stack", pages), ("truth", labels), ("short", labels[:2])):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", stack)
    data = verified(Domain(images=tmp_path / "stack", labels=tmp_path / "truth"), Domain(images=real))
    pool = data.source_pool
    np.testing.assert_array_equal([pool.image(sample)[..., 0] for sample in pool.samples], pages)
    np.testing.assert_array_equal([pool.labels(sample, data.mapper) for sample in pool.samples], labels)
    assert_refused_by_both(Domain(images=tmp_path / "stack", labels=tmp_path / "short"), Domain(images=real), "5 pages")


def test_a_few_photographs_beside_the_renders_are_all_trained_on(source, real, tmp_path):
    keys = {
        "images": [source.images, photographs(tmp_path / "few", 5)],
        "labels": [source.labels, masks(tmp_path / "truth", 5)],
    }
    for section, held in ((keys, [1, 0]), (upgraded_domain(keys), [1, 1])):
        data = verified(Domain(**section, hold_back=0.05), Domain(images=real))
        assert [len(samples) for _, samples in data.source_split] == held


def test_a_listing_has_the_fingerprint_that_a_stored_stage_records(source):
    source.include = "1?.png"
    files = [*source.images.glob("1?.png")], [*source.labels.iterdir()]
    wanted = digest([(path.name, path.stat().st_size) for paths in files for path in sorted(paths)])
    assert source.list_labelled()[0].fingerprint == wanted


def test_caches_are_optional_and_the_hubs_is_named(source, real, tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setenv("XDG_CACHE_HOME", str(real / "0.jpg"))
    verified(source, Domain(images=real), sampling=BalancedSampling()).stream().batch(0)
    assert cached("settings", lambda: torch.eye(2)).tolist() == [[1, 0], [0, 1]]
    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(UserError, match="HF_HOME"):
        weights_file("hf://owner/name", None)


def test_check_follows_the_recipe(source, real):
    keys = {"source": {"images": source.images, "labels": source.labels, "size": None}, "classes": CLASSES}
    assert check(**keys, method="source_only", run_dir="alone").rows()[0][:2] == ("source", 20)
    check(**keys, method="fda", beta="linear", target={"images": real, "size": None}, run_dir="fda")
    assert [Image.open(f"{name}/contact_sheet.png").width // 280 for name in ("alone", "fda")] == [2, 4]


def test_a_resumed_run_keeps_the_range_that_it_found(streets, tmp_path):
    for index in range(3):
        put(tmp_path / f"thermal/{index}.png", noise(*SIZE).astype(np.uint16) + 7000 + 500 * index)
    keys = tiny(
        streets,
        "run",
        "method=dacs",
        f"target.images={tmp_path}/thermal",
        "target.val_images=null",
        "target.val_labels=null",
    )
    fit(*keys)
    found = load("run").framing.intensity
    assert found[0] < 7000 and found[1] > 8255
    assert (
        as_it_began(config_of(*keys, "target.exclude=2.png"), saved("run")["config"], "run")
        .target.build()
        .used_intensity
        == found
    )


class TestLabelled:
    @pytest.fixture
    def labelled(self, tmp_path):
        partial = np.full(SIZE, 255, np.uint8)
        partial[30:, 50:] = 3
        return Domain(images=photographs(tmp_path / "few", 2, seed=200), labels=masks(tmp_path / "truth", 2, partial))

    def test_it_fills_every_second_slot_at_the_targets_scale(self, source, real, labelled):
        keys = {"sampling": BalancedSampling(), "augment": Augmentation(target_scale=(0.2, 0.2))}
        plain = verified(source, Domain(images=real), [*CLASSES, "new"], batch_size=3, **keys).stream()
        mixed = verified(
            source, Domain(images=real), [*CLASSES, "new"], batch_size=3, labelled=labelled, **keys
        ).stream()
        labels = torch.cat([mixed.batch(step).source.labels for step in (0, 1)])
        assert torch.equal(labels[::2], plain.batch(0).source.labels)
        assert [each.unique().tolist() for each in labels[1::2]] == [[3, 255]] * 3
        assert (labels[1::2] == 3).sum((1, 2)).tolist() == [3] * 3

    def test_it_is_read_on_the_targets_scale(self, source, labelled, tmp_path):
        masks(tmp_path / "deep", mask=noise(*SIZE).astype(np.uint16) * 16)
        masks(labelled.images, 2, np.full(SIZE, 1606, np.uint16))
        pool = verified(source, Domain(images=tmp_path / "deep"), [*CLASSES, "new"], labelled=labelled).labelled_pool
        assert (pool.image(pool.samples[0]) == 100).all()

    def test_its_images_are_not_scored(self, source, real, labelled, tmp_path):
        photographs(tmp_path / "val", 3, seed=201, name="{}.bmp")
        target = Domain(images=real, val_images=tmp_path / "val", val_labels=masks(tmp_path / "val_truth"))
        data = verified(source, target, [*CLASSES, "new"], labelled=labelled)
        assert [sample.name for sample in data.validation.samples] == ["1.bmp", "2.bmp"]
        assert "leaves out 1 image " in data.describe()[-1]
