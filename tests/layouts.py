"""Tiny data sets in the layouts and file formats that the real ones are downloaded in."""

import struct
import zlib

import av
import numpy as np
from PIL import Image

from .helpers import noise, put

SIZE = (36, 64)


def stripes(values, size=SIZE):
    """Vertical stripes of the values, from left to right."""
    row = np.array(values)[np.arange(size[1]) * len(values) // size[1]]
    return np.tile(row, (size[0], 1)).astype(np.uint8)


def write_deep_png(path, rgb):
    """A 16-bit RGB PNG, written from the specification, since Pillow cannot."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = struct.pack(">IIBBBBB", rgb.shape[1], rgb.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in rgb)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    )


def write_video(path, frames, rotation=0, rate=10):
    """H.264 with reordered frames, as cameras record it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w") as container:
        options = {"crf": "4", "g": "12", "bf": "2", "sc_threshold": "0", "b_strategy": "0", "threads": "1"}
        stream = container.add_stream("libx264", rate, options)
        stream.height, stream.width = frames[0].shape[:2]
        if rotation:
            stream.set_display_rotation(rotation)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame)))
        container.mux(stream.encode())
    return path


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return image


def draw_all(root):
    """Every mask shows road, sky, car and a value to ignore, in this order."""
    seeds = iter(range(1000))

    def photo(path):
        put(root / path, noise(*SIZE, 3, seed=next(seeds)))

    for number in (1, 2, 3, 15188, 20801, 20833, 20860, 20861):
        photo(f"gta5/images/{number:05d}.png")
        size = (30, 50) if 20801 <= number <= 20860 else SIZE
        put(root / f"gta5/labels/{number:05d}.png", paletted(stripes([7, 23, 26, 34], size), noise(256, 3)))
    for number in range(3):
        photo(f"synthia/RAND_CITYSCAPES/RGB/{number:07d}.png")
        labels = np.stack([stripes([3, 1, 8, 22]), np.full(SIZE, 900), np.zeros(SIZE)], axis=-1)
        write_deep_png(root / f"synthia/RAND_CITYSCAPES/GT/LABELS/{number:07d}.png", labels)
        photo(f"carla/images/{number:06d}.png")
        tags = np.stack([stripes([7, 13, 10, 0]), *[stripes([0])] * 2, stripes([255])], axis=-1)
        put(root / f"carla/labels/{number:06d}.png", tags)
    for split, city in (("train", "aachen"), ("train", "bochum"), ("val", "lindau"), ("val", "munster")):
        name = f"{split}/{city}/{city}_000000_000019"
        photo(f"cityscapes/leftImg8bit/{name}_leftImg8bit.png")
        put(root / f"cityscapes/gtFine/{name}_gtFine_labelIds.png", stripes([7, 23, 26, 1]))
        put(root / f"cityscapes/gtFine/{name}_gtFine_color.png", noise(*SIZE, 4))
        for beta in ("0.005", "0.01", "0.02"):
            photo(f"cityscapes/leftImg8bit_foggy/{name}_leftImg8bit_foggy_beta_{beta}.png")
    for split, name in [
        ("train", name) for name in ("0001TP_006690", "0001TP_006720", "0006R0_f00930", "0016E5_00390")
    ] + [("val", "0016E5_07959")]:
        photo(f"camvid/{split}/{name}.png")
        put(root / f"camvid/{split}annot/{name}.png", stripes([3, 0, 8, 11]))
    for folder in (
        "acdc/{}/fog/train",
        "acdc/{}/night/train",
        "acdc/{}/fog/val",
        "dark_zurich/{}/train/night",
        "dark_zurich/{}/val/night",
    ):
        photo(f"{folder.format('rgb_anon')}/GOPR0356/GOPR0356_frame_000321_rgb_anon.png")
        put(
            root / f"{folder.format('gt')}/GOPR0356/GOPR0356_frame_000321_gt_labelTrainIds.png",
            stripes([0, 10, 13, 255]),
        )
    photo("acdc/rgb_anon/fog/train_ref/GOPR0356/GOPR0356_frame_000321_rgb_ref_anon.png")
    photo("acdc/rgb_anon/fog/test/GOPR0356/GOPR0356_frame_000400_rgb_anon.png")
    photo("dark_zurich/rgb_anon/train/day/GOPR0345/GOPR0345_frame_000001_rgb_anon.png")
    photo("dark_zurich/rgb_anon/val_ref/day/GOPR0356_ref/GOPR0356_frame_000321_ref_rgb_anon.png")


def write_vectors(path, words, binary=False):
    """A word2vec file with a random vector for each word. Gives the vectors."""
    vectors = dict(zip(words, np.random.default_rng(0).normal(size=(len(words), 8)).astype("<f4"), strict=True))
    rows = [
        word.encode() + b" " + (vector.tobytes() if binary else " ".join(map(str, vector)).encode()) + b"\n"
        for word, vector in vectors.items()
    ]
    path.write_bytes(f"{len(words)} 8\n".encode() + b"".join(rows))
    return vectors
