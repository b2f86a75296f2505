"""An image has Pillow's pixels or is a rejected row, and its class is its folder."""

import io
import re
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageCms, PngImagePlugin
from ruamel.yaml import YAML

import skewless
from skewless.cli.main import main
from skewless.transforms.images import pixel_bytes
from skewless.transforms.values import ImagePlan
from support import Read, rejects, scalars, stored

WIDTH, HEIGHT = 19, 10
RNG = np.random.default_rng(0)


def noise(mode):
    if mode == "P":
        return noise("RGB").quantize(200)
    return Image.frombytes(mode, (WIDTH, HEIGHT), RNG.bytes(WIDTH * HEIGHT * 4))


def saved(kind, mode, frames=1, **options):
    if frames > 1:
        options |= {"save_all": True, "append_images": [noise(mode) for _ in range(frames - 1)]}
    image = noise(mode)
    if options.pop("clear", False):
        options["transparency"] = image.getpixel((1, 1))
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def png_of_16_bits(colour_type, channels):
    rows = b"".join(b"\0" + RNG.bytes(2 * channels * WIDTH) for _ in range(HEIGHT))
    file = io.BytesIO()
    file.write(b"\x89PNG\r\n\x1a\n")
    header = struct.pack(">IIBB3x", WIDTH, HEIGHT, 16, colour_type)
    for name, body in {b"IHDR": header, b"IDAT": zlib.compress(rows), b"IEND": b""}.items():
        PngImagePlugin.putchunk(file, name, body)
    return file.getvalue()


def bmp(bits, height=HEIGHT, masks=(), runs=b"", tail=b""):
    compression = 3 if masks else 1 if runs else 0
    size = 124 if masks else 40
    header = struct.pack(
        f"<IiiHHI20x{len(masks)}I", size, WIDTH, height, 1, bits, compression, *masks
    )
    header = header.ljust(size, b"\0") + RNG.bytes(4 << bits if bits <= 8 else 0)
    body = runs or RNG.bytes((WIDTH * bits + 31) // 32 * 4 * HEIGHT)
    return struct.pack("<2s8xI", b"BM", 14 + len(header)) + header + body + tail


def patched(data, start, new):
    return data[:start] + new + data[start + len(new) :]


def decoded_files():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    (gamma := PngImagePlugin.PngInfo()).add(b"gAMA", struct.pack(">I", 20000))
    lossless, animated, clear = {"lossless": True}, {"frames": 3}, {"clear": True}
    matrix = [
        ("PNG", "1 L LA P RGB RGBA", [{}, animated, {"pnginfo": gamma}, {"icc_profile": profile}]),
        ("PNG", "1 L P RGB", [clear]),
        ("PNG", "P", [{"bits": 1}, {"bits": 2}, {"bits": 4}]),
        ("JPEG", "L RGB CMYK YCbCr", [{}, {"progressive": True}, {"quality": 100}]),
        ("JPEG", "RGB", [{"subsampling": 0}, {"subsampling": 1}, {"keep_rgb": True}]),
        ("MPO", "RGB", [animated]),
        ("GIF", "1 L P RGB RGBA", [{}, animated]),
        ("GIF", "L P", [clear, clear | animated | {"comment": "a,b!" * 99, "loop": 0}]),
        ("BMP", "1 L P RGB RGBA", [{}]),
        ("WEBP", "L RGB RGBA", [{}, lossless, animated, lossless | animated]),
    ]
    files = {
        f"{mode} {number} {' '.join(options)}.{kind}": saved(kind, mode, **options)
        for kind, modes, choices in matrix
        for mode in modes.split()
        for number, options in enumerate(choices)
    }
    noise("P").resize((17, 33)).save(interlaced := io.BytesIO(), "GIF", interlace=True)
    return files | {
        "interlaced.gif": interlaced.getvalue(),
        "photo.jfif": saved("JPEG", "RGB"),
        "misnamed.tif": saved("PNG", "RGB"),
        "rgb16.png": png_of_16_bits(2, 3),
        "la16.png": png_of_16_bits(4, 2),
        "4 bits.bmp": bmp(4),
        "top down.bmp": bmp(24, -HEIGHT),
        "top down palette.bmp": bmp(8, -HEIGHT),
        "padded.bmp": bmp(24, tail=b"\0\0"),
        "abgr.bmp": bmp(32, masks=(0xFF000000, 0xFF0000, 0xFF00, 0xFF)),
    }


def rejected_files():
    """Each file, what its reason says, and what the graph says to a raw request with it."""
    unknown, odd_bmp = "Unknown image file format", "compressed, 16-bit or OS/2 BMP"
    os2 = struct.pack("<2s8xIIHHHH", b"BM", 26, 12, 4, 4, 1, 24) + RNG.bytes(48)
    small_frame = patched(saved("GIF", "P"), 6, struct.pack("<H", WIDTH + 1))
    two_greys = Image.new("P", (9, 9), 1)
    two_greys.putpalette([0, 0, 0, 255, 255, 255])
    two_greys.save(misread := io.BytesIO(), "BMP")
    others = {"tif": "TIFF", "ppm": "PPM", "tga": "TGA", "jp2": "JPEG2000", "avif": "AVIF"}
    return {
        f"a.{suffix}": (saved(kind, "RGB"), f"{kind} (mode RGB), which", unknown)
        for suffix, kind in others.items()
    } | {
        "a.ico": (saved("ICO", "RGB", sizes=[(8, 8)]), "an ICO", unknown),
        "heic.jpg": (b"\0\0\0\x18ftypheic" + bytes(40), "a HEIC", unknown),
        "grey16.png": (saved("PNG", "I;16"), "PNG (mode I;16)", "16-bit grey PNG"),
        "16.bmp": (bmp(16), "a 16-bit BMP", odd_bmp),
        "rle.bmp": (bmp(8, runs=bytes([WIDTH, 5, 0, 0]) * HEIGHT), "RLE-compressed", odd_bmp),
        "os2.bmp": (os2, "an OS/2 BMP", odd_bmp),
        "cut.bmp": (bmp(8)[:-30], "a damaged BMP", "a damaged BMP"),
        "small frame.gif": (small_frame, "does not fill it (mode P)", "does not fill it"),
        "two greys.bmp": (misread.getvalue(), "Pillow misreads", None),
        "local.gif": (saved("GIF", "L", include_color_table=True), "two palettes", None),
        "cmyk.jpg": (saved("JPEG", "CMYK").replace(b"Adobe", b"Other"), "no Adobe marker", None),
    }


DECODED, REJECTED = decoded_files(), rejected_files()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def test_an_image_has_pillows_pixels_or_is_rejected_by_name(tmp_path):
    write_files(tmp_path / "in", DECODED | {name: case[0] for name, case in REJECTED.items()})
    job = {
        "source": {"path": str(tmp_path / "in"), "format": "images", "max_rejects": 0.5},
        "features": {"image": [], "path": []},
    }
    output = skewless.run(job, output=tmp_path / "out")
    reasons = {row["file"].rpartition("/")[2]: row["reason"] for row in rejects(output)}
    assert set(reasons) == set(REJECTED)
    assert {name: text for name, text in reasons.items() if REJECTED[name][1] not in text} == {}
    names, records = [path.decode() for path in scalars(output, "path")], stored(output)
    assert sorted(names) == sorted(DECODED)
    for name, [data], size in zip(names, records["image"], records["image$size"], strict=True):
        image = Image.open(io.BytesIO(DECODED[name]))
        np.testing.assert_allclose(
            np.frombuffer(data, np.uint8).reshape(*size, 3).astype(int),
            np.asarray(image.convert("RGB")),
            atol=1 if image.mode == "CMYK" else 0,
            err_msg=name,
        )


def test_the_graph_alone_refuses_them_too_with_ops_that_tf_serving_has():
    decode = tf.function(lambda files: pixel_bytes(files, ImagePlan()), autograph=False)
    decode = decode.get_concrete_function(tf.TensorSpec([None], tf.string))
    assert decode(tf.constant([], tf.string))[1].shape == (0, 2)
    for data, _, error in REJECTED.values():
        if error:
            with pytest.raises(tf.errors.InvalidArgumentError, match=error):
                decode(tf.constant([data]))
    functions = decode.graph.as_graph_def().library.function
    ops = {node.op for function in functions for node in function.node_def}
    assert {op for op in ops if op.startswith("Decode") and "Raw" not in op} == {
        "DecodeBmp",
        "DecodeImage",
        "DecodeJpeg",
    }


def read_labels(folder, names, path="", **more):
    write_files(folder, dict.fromkeys(names.split(), DECODED["padded.bmp"]))
    return Read(folder / path, {"label": "string"}, format="images", **more)


@pytest.mark.parametrize(
    ("names", "path", "labels"),
    [
        ("cat/day1/a.png cat/b.png dog/day1/x/a.png", "", "cat cat dog"),
        ("cat/day1/a.png dog/a.png dog/b.jpg", "**/*.png", "cat dog"),
        ("cat/train/a.png cat/test/a.png dog/train/a.png", "*/train/*.png", "cat dog"),
        ("cat/a.png dog/a.png", "*/*.png", "cat dog"),
        ("cat/a.png dog/a.png", "cat/*.png", "cat"),
        ("cat/a.png dog/a.png", "cat", "cat"),
        ("cat/a.png dog/a.png", "dog/a.png", "dog"),
        ("train/a.png truck/a.png", "", "train truck"),
        ("train/a/a.png train/b/a.png car/a/a.png plane/b/a.png", "", "car plane train train"),
        ("bullet_train/a.png test_tube/a.png", "", "bullet_train test_tube"),
        ("label=train/a/a.png label=test/b/a.png", "", "test train"),
        ("label=train/a.png car/day1/a.png", "", "car train"),
        ("pets/cat/a.png pets/dog/day1/a.png", "", "cat dog"),
        ("a/b/c/cat/a.png a/b/c/dog/a.png", "**/*.png", "cat dog"),
        ("train/cat/a.png train/dog/a.png", "", "cat dog"),
        ("pets/cat/a.png", "", "cat"),
        ("cat/a.png", "", "cat"),
        ("cat/a.png cat/day1/a.png cat/day1/b.png", "", "cat cat cat"),
        ("cat/train/a.png cat/test/a.png", "*/train/*.png", "cat"),
        (
            "bullet_train/a.png freight_train/a.png valley/a.png",
            "*/*",
            "bullet_train freight_train valley",
        ),
    ],
)
def test_the_class_is_the_top_folder_below_any_wrappers(tmp_path, names, path, labels):
    read = read_labels(tmp_path, names, path)
    assert (sorted(read.columns["label"]), read.warnings) == (labels.split(), [])


@pytest.mark.parametrize("wrapper", ["", "pets/"])
@pytest.mark.parametrize("loose", ["cover.png", "{}cover.png"])
def test_an_image_beside_the_class_folders_is_rejected(tmp_path, wrapper, loose):
    loose = loose.format(wrapper)
    read = read_labels(tmp_path, f"{wrapper}cat/a.png {wrapper}dog/a.png {loose}")
    assert sorted(read.columns["label"]) == ["cat", "dog"]
    assert [reject.reason.split('"')[1] for reject in read.rejects] == [loose]


def pets(*folders):
    return " ".join(f"{folder.format(pet)}/a.png" for folder in folders for pet in ("cat", "dog"))


def classes_by_split(read):
    return sorted(zip(read.splits, read.columns["label"], strict=True))


def both_in(splits):
    return [(split, pet) for split in sorted(splits.split()) for pet in ("cat", "dog")]


def read_as_advised(error):
    splits = YAML().load(re.search("`(.*)`", str(error.value))[1])["splits"]
    return Read([], {"label": "string"}, splits=splits, format="images")


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (pets("train/{}", "test/{}"), "train test"),
        (pets("x/y/Training/{}", "x/y/Testing/{}", "x/y/valid/{}"), "train test validation"),
        (pets("seg_train/seg_train/{}", "seg_test/seg_test/{}"), "train test"),
        (pets("training_set/{}/day1", "eval2017/{}"), "train eval"),
        (pets("year=1/train/{}", "year=2/dev/{}"), "train dev"),
        (pets("x/{}/train", "x/{}/val"), "train validation"),
        (pets("TrainingSamples/{}", "PetsTest/{}"), "train test"),
        (pets("trn/{}", "tst/{}"), "train test"),
    ],
)
def test_folders_of_splits_are_the_splits_and_are_never_pooled(tmp_path, names, splits):
    read = read_labels(tmp_path, names)
    assert (classes_by_split(read), read.warnings) == (both_in(splits), [])
    with pytest.raises(skewless.DataError, match=r"splits\.files") as error:
        read_labels(tmp_path, names, splits={"fractions": {"train": 0.5, "eval": 0.5}})
    assert classes_by_split(read_as_advised(error)) == both_in(splits)


@pytest.mark.parametrize(
    ("names", "splits"),
    [
        (pets("train/{}", "val/{}") + " test/a.png", "train validation"),
        (pets("train/{}") + " test/unknown/a.png", "train"),
        (pets("train/{}", "test/{}") + " cover.png samples/a.png", "train test"),
        (pets("train/{}", "final/{}"), "train final"),
        (pets("learn/{}", "test/{}"), "train test"),
        (pets("fold1/{}", "fold2/{}"), "train fold"),
        (pets("{}/train", "{}/test", "{}/more"), "train test more"),
        (pets("test/{}", "val/{}"), "train validation"),
        (pets("train/{}") + " unlabelled/a.png", "train"),
    ],
)
def test_unclear_splits_stop_with_the_setting_to_write(tmp_path, names, splits):
    with pytest.raises(skewless.DataError, match=r"splits\.files") as error:
        read_labels(tmp_path, names)
    assert classes_by_split(read_as_advised(error)) == both_in(splits)


def test_folders_that_all_hold_the_same_folders_may_be_no_classes(tmp_path):
    [warning] = read_labels(tmp_path / "a", pets("treino/{}", "teste/{}")).warnings
    assert 'holds the same folders, "cat", "dog"' in warning
    assert read_labels(tmp_path / "b", pets("label={}/day1", "label={}/day2")).warnings == []


def test_splits_with_no_classes_have_no_label(tmp_path):
    with pytest.raises(skewless.DataError, match="hold no class folders"):
        read_labels(tmp_path, "train/a.png test/a.png")
    assert sorted(Read(tmp_path, {"path": "string"}, format="images").splits) == ["test", "train"]


def test_init_names_the_labelled_splits_and_apply_takes_one_class(tmp_path, monkeypatch):
    names = pets("data/x/train/{}", "data/x/val/{}") + " data/x/test/a.png new/x/dog/day1/a.png"
    names += " seg_pred/seg_pred/a.png"
    write_files(tmp_path, dict.fromkeys(names.split(), DECODED["padded.bmp"]))
    monkeypatch.chdir(tmp_path)
    assert main(["init", "data", "-o", "jobs/job.yaml"]) == 0
    output = skewless.run("jobs/job.yaml")
    assert output.splits == {"train": 2, "validation": 2}
    assert sorted(classes := output.vocabulary("label")) == ["cat", "dog"]
    assert scalars(output.apply("new", "applied"), "label") == [classes.index("dog")]
    assert list(output.apply("seg_pred", "unlabelled").manifest.features) == ["image"]
