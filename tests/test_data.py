"""Built-in domains, the stream of batches, sampling and the cache."""

import itertools
import os
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from uda_seg import AdaptationDataModule, BalancedSampling, Cache, Domain, RareClassSampling, UserError
from uda_seg.data.strong_view import strong_view
from uda_seg.data.views import View
from uda_seg.ops.resize import warp
from uda_seg.training.building import build_data

from .helpers import config_of, noise, put, tiny
from .layouts import stripes


def data_of(root, *keys):
    return build_data(config_of(f"data_root={root}", "workers=0", *keys))


def street_stripes(classes):
    return stripes([*(classes.index(name) for name in ("road", "sky", "car")), 255])


@pytest.mark.parametrize(
    ("source", "count"),
    {"gta5": 4, "synthia": 3, "carla": 3, "cityscapes": 2, "camvid": 4, "camvid_day": 2, "camvid_dusk": 2}.items(),
)
def test_sources_read_their_true_layouts(downloads, source, count):
    data = data_of(downloads, f"source={source}", "target=cityscapes", "source.size=null")
    assert len(data.source_pool.samples) == count
    for sample in data.source_pool.samples:
        np.testing.assert_array_equal(data.source_pool.labels(sample, data.mapper), street_stripes(data.classes))


@pytest.mark.parametrize(
    ("target", "unlabelled", "scored"),
    [
        ("cityscapes", 2, 2),
        ("foggy_cityscapes", 2, 2),
        ("acdc", 2, 1),
        ("dark_zurich", 1, 1),
        ("camvid", 4, 1),
        ("camvid_dusk", 2, 2),
    ],
)
def test_targets_read_their_true_layouts(downloads, target, unlabelled, scored):
    data = data_of(downloads, "source=gta5", f"target={target}")
    assert (len(data.target_pool.samples), len(data.validation.samples)) == (unlabelled, scored)
    for batch in data.validation:
        np.testing.assert_array_equal(batch.labels[0], street_stripes(data.classes))


def test_gta5_leaves_out_exactly_its_62_bad_files_and_the_users(tmp_path):
    for folder, number in itertools.product(("images", "labels"), [7, 8, 15188, 15189, 17705, *range(20795, 20870)]):
        (tmp_path / "gta5" / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / f"gta5/{folder}/{number:05d}.png").write_text("x")
    [listing] = data_of(tmp_path, "experiment=dacs_gta", "source.exclude=[00007]").source_listings
    assert listing.excluded == 63
    assert [int(sample.name[:5]) for sample in listing.samples] == [
        8,
        15189,
        *range(20795, 20801),
        *range(20861, 20870),
    ]


def test_a_missing_data_set_says_where_to_get_it(tmp_path):
    with pytest.raises(UserError, match=r"(?s)data_root.*https://.*gta5/labels/00001.png"):
        data_of(tmp_path, "experiment=dacs_gta").verify_labelled()


def test_each_pass_shows_every_image_once_in_a_new_order(streets):
    stream = data_of(streets, *tiny(streets, "run", "batch_size=4")).stream()
    ids = torch.cat([stream.batch(step).target.ids[:, 1] for step in range(10)]).tolist()
    assert sorted(ids[:20]) == sorted(ids[20:]) == list(range(20))
    assert ids[:20] != ids[20:]


def test_listed_folders_are_drawn_equally(tmp_path):
    for folder, (label, count) in {"renders": (0, 30), "photos": (1, 2)}.items():
        for index in range(count):
            put(tmp_path / folder / f"rgb/{index}.png", noise(8, 10, 3))
            put(tmp_path / folder / f"masks/{index}.png", stripes([label], (8, 10)))
    folders = {
        key: [tmp_path / each / part for each in ("renders", "photos")]
        for key, part in (("images", "rgb"), ("labels", "masks"))
    }
    data = AdaptationDataModule(
        Domain(**folders), Domain(images=folders["images"]), classes=["a", "b"], crop=16, batch_size=8
    )
    batch = data.stream().batch(3)
    assert Counter(batch.source.labels[:, 0, 0].tolist()) == {0: 4, 1: 4}
    assert (batch.source.labels[:, 8:] == 255).all() and batch.target.valid.sum() == 8 * 80


@given(st.integers(0, 1000), st.sampled_from([0.4, 1.0, 2.3]))
def test_a_views_image_labels_and_geometry_agree(seed, scale):
    y, x = np.mgrid[:60, :90]
    ramp, rng = np.dstack([4 * y, 2 * x, 0 * x]).astype(np.uint8), np.random.default_rng(seed)
    view = View.draw(rng, ramp.shape, (32, 48), (scale, scale), flip=True)
    inside, image = view.inside(), view.image(ramp).astype(float)
    warped = warp(torch.tensor(ramp).permute(2, 0, 1)[None], torch.tensor(view.theta())[None], (32, 48))[0].permute(
        1, 2, 0
    )
    np.testing.assert_allclose(image[inside], warped[inside], atol=1.6)
    labels = view.labels(ramp[..., 1].copy())
    np.testing.assert_allclose(labels[inside], image[..., 1][inside], atol=2)
    assert (labels[~inside] == 255).all()


def test_margins_follow_the_crop_and_the_mirror():
    whole = np.zeros((20, 40), bool)
    whole[2:15, 4:] = True
    view = View((20, 40), (16, 16), top=1, left=2, mirrored=True)
    np.testing.assert_array_equal(view.inside((0.1, 0.25, 0.1, 0)), whole[1:17, 2:18][:, ::-1])


def test_the_strong_views_geometry_is_that_of_its_pixels(monkeypatch):
    monkeypatch.setattr("uda_seg.data.strong_view.RECOLOURINGS", [])
    y, x = np.mgrid[:60, :105]
    ramp = np.dstack([4 * y, 2 * x, 0 * x]).astype(np.uint8)
    for seed in range(40):
        view, visible, theta = strong_view(ramp, np.random.default_rng(seed))
        warped = warp(torch.tensor(ramp).permute(2, 0, 1)[None], torch.tensor(theta)[None], (60, 105))[0].permute(
            1, 2, 0
        )
        assert np.quantile(abs(view - warped.numpy())[visible], 0.95) < 2
        assert (view[~visible] == 127).mean() > 0.9 and 0.3 < visible.mean() < 1


def test_rare_classes_are_drawn_by_the_softmax_of_their_rarity():
    counts, rng = np.array([[9000, 0, 10], [5000, 4000, 0], [7000, 0, 0]]), np.random.default_rng(0)
    draws = Counter(RareClassSampling(temperature=0.5).choose(rng, counts) for _ in range(3000))
    weights = np.exp((1 - np.array([21000, 4000]) / 25010) / 0.5)
    assert set(draws) == {(0, 0), (1, 0), (2, 0), (1, 1)}
    assert draws[1, 1] / 3000 == pytest.approx(weights[1] / weights.sum(), abs=0.025)


def test_balanced_sampling_finds_a_speck():
    labels, rng = np.zeros((300, 400), np.uint8), np.random.default_rng(0)
    labels[250:253, 30:33] = 1
    for _ in range(20):
        view = BalancedSampling().place(rng, labels, 1, lambda: View.draw(rng, labels.shape, (32, 32), (1, 2), True))
        assert view.labels(labels).max() == 1
    wanted = [BalancedSampling().choose(rng, np.array([[10**6, 0, 0], [10**6, 9, 0]]))[1] for _ in range(400)]
    assert np.mean(wanted) == pytest.approx(0.5, abs=0.08)


class TestCache:
    @staticmethod
    def read(cache, path, calls):
        return cache.get([str(path)], "settings", lambda: calls.append(1) or np.array(Image.open(path)))

    def test_it_is_shared_and_never_stale_or_torn(self, tmp_path):
        path, calls = put(tmp_path / "a.bmp", noise(30, 30)), []
        for _ in range(2):
            cache = Cache(tmp_path, reserve_gb=0)
            np.testing.assert_array_equal(self.read(cache, path, calls), noise(30, 30))
        assert len(calls) == 1
        [entry] = cache.folder.glob("*.npy")
        entry.write_bytes(entry.read_bytes()[:300])
        np.testing.assert_array_equal(self.read(cache, path, calls), noise(30, 30))
        before = path.stat()
        put(tmp_path / "b.bmp", noise(30, 30, seed=1)).replace(path)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        np.testing.assert_array_equal(self.read(cache, path, calls), noise(30, 30, seed=1))

    def test_it_keeps_to_its_cap_and_its_reserve(self, tmp_path):
        capped, reserved = Cache(tmp_path / "a", 2.5e-5, reserve_gb=0), Cache(tmp_path / "b", reserve_gb=1e9)
        for cache, index in itertools.product((capped, reserved), range(5)):
            self.read(cache, put(tmp_path / f"{index}.png", noise(100, 100)), [])
        assert [len(list(cache.folder.glob("*.npy"))) for cache in (capped, reserved)] == [2, 0]

    def test_reading_goes_on_without_it(self, tmp_path):
        path, lost = put(tmp_path / "a.png", noise(9, 9)), Cache(tmp_path / "lost")
        shutil.rmtree(tmp_path / "lost")
        for cache in (lost, Cache(path / "not a folder")):
            np.testing.assert_array_equal(self.read(cache, path, []), noise(9, 9))
