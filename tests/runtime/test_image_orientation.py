"""A photo is upright as Pillow's `exif_transpose` makes it, in the records and in serving."""

import io
import struct
import warnings
import zlib

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps, PngImagePlugin

import skewless
from skewless.runtime.images import image_size
from skewless.transforms.images import pixel_bytes
from skewless.transforms.values import ImagePlan
from support import Read, scalars, serve, stored

RNG = np.random.default_rng(0)
PHOTO = Image.frombytes("RGB", (11, 6), RNG.bytes(11 * 6 * 3))
KINDS = ("JPEG", "PNG", "WEBP")


def tiff(orientation, order="<", before=0, gap=0, form="H"):
    """With a camera's name, stored after the directory, and `before` more tags ahead of ours."""
    count = before + 2
    value = struct.pack(order + form, orientation).ljust(4, b"\0")
    entries = [
        struct.pack(order + "HHII", 0x010F, 2, 6, 8 + gap + 2 + 12 * count + 4),
        *(struct.pack(order + "HHIHH", 0xC000 + n, 3, 1, 0x0112, 3) for n in range(before)),
        struct.pack(order + "HHI", 0x0112, {"H": 3, "I": 4}[form], 1) + value,
    ]
    head = {"<": b"II", ">": b"MM"}[order] + struct.pack(order + "HI", 42, 8 + gap) + bytes(gap)
    return head + struct.pack(order + "H", count) + b"".join(entries) + bytes(4) + b"Maker\0"


def saved(kind, exif=None, image=PHOTO, **options):
    if exif is not None:
        options["exif"] = b"Exif\0\0" + exif
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def segment(marker, body):
    return struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body


def jpeg_after(*segments):
    return b"\xff\xd8" + b"".join(segments) + saved("JPEG")[2:]


def png_ending_in(name, body):
    PngImagePlugin.putchunk(chunk := io.BytesIO(), name, body)
    return (data := saved("PNG"))[:-12] + chunk.getvalue() + data[-12:]


def pillows(data):
    with warnings.catch_warnings(action="ignore"):
        image = Image.open(io.BytesIO(data))
        try:
            image.getexif()
        except (SyntaxError, struct.error):
            return np.asarray(image.convert("RGB"))
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))


@pytest.fixture(scope="module")
def check():
    decode = tf.function(lambda files: pixel_bytes(files, ImagePlan()), autograph=False)
    decode = decode.get_concrete_function(tf.TensorSpec([None], tf.string))

    def check(files):
        pixels, sizes = (result.numpy() for result in decode(tf.constant(files)))
        for number, data in enumerate(files):
            image = np.frombuffer(pixels[number], np.uint8).reshape(*sizes[number], 3)
            np.testing.assert_array_equal(image, pillows(data), f"file {number}")

    return check


@pytest.mark.parametrize("kind", KINDS)
def test_each_orientation_in_each_byte_order(check, kind):
    layouts = [{}, {"before": 300, "gap": 7}, {"form": "I"}]
    check(
        [
            saved(kind, tiff(orientation, order, **layout))
            for orientation in range(10)
            for order in "<>"
            for layout in layouts
        ]
    )


def test_wherever_a_file_keeps_it(check):
    exif, other = (segment(0xE1, b"Exif\0\0" + tiff(n)) for n in (6, 3))
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", xmp.decode())
    long = tiff(7, gap=70_000)
    frames = {"save_all": True, "append_images": [PHOTO.rotate(180)]}
    files = [
        jpeg_after(segment(0xE0, bytes(14)), *[segment(0xE2, b"\xff" * 65_000)] * 3, exif),
        jpeg_after(segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0\xff" + xmp), exif),
        jpeg_after(segment(0xFE, other), b"\xff\xff", exif),
        jpeg_after(segment(0xFE, b""), b"stray", exif, other),
        jpeg_after(*(segment(0xE1, b"Exif\0\0" + part) for part in (long[:60_000], long[60_000:]))),
        jpeg_after(segment(0xFE, other)),
        saved("JPEG") + other,
        saved("JPEG", tiff(5), PHOTO.convert("L"), progressive=True),
        saved("JPEG", xmp=b"\xff<tiff:Orientation>6</tiff:Orientation>"),
        saved("JPEG", tiff(1), xmp=xmp),
        saved("MPO", tiff(6), **frames),
        png_ending_in(b"eXIf", tiff(6)),
        png_ending_in(b"tEXt", b"note\0eXIf" + tiff(6)),
        saved("PNG", pnginfo=text),
        saved("WEBP", tiff(6), icc_profile=b"odd", lossless=True),
        saved("WEBP", tiff(8), **frames),
        saved("WEBP", xmp=xmp),
        *map(saved, (*KINDS, "GIF", "BMP")),
    ]
    check(files)
    for data in files:
        check([data])


@pytest.mark.parametrize("kind", KINDS)
def test_damaged_exif_never_fails(check, kind):
    whole = tiff(6, ">", before=1)
    cut = [whole[:end] for end in range(len(whole))]
    spoilt = [whole[:at] + b"\xff" + whole[at + 1 :] for at in range(len(whole))]
    check([saved(kind, exif) for exif in (*cut, *spoilt, RNG.bytes(99))])


def test_an_orientation_that_the_graph_cannot_unpack_is_a_rejected_row(tmp_path):
    for orientation in (1, 6):
        profile = f"\nexif\n0\n{tiff(orientation).hex()}".encode()
        (text := PngImagePlugin.PngInfo()).add(
            b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)
        )
        (tmp_path / f"{orientation}.png").write_bytes(saved("PNG", pnginfo=text))
    read = Read(tmp_path, {"image": "image", "path": "string"}, format="images")
    assert read.columns["path"] == ["1.png"]
    assert "save it upright" in read.rejects[0].reason


def test_init_sees_the_upright_size():
    assert [image_size(saved(kind, tiff(6))) for kind in KINDS] == [(6, 11)] * 3


@pytest.mark.parametrize("modes", [["crop"], ["stretch", "pad", "crop"]], ids=["once", "twice"])
def test_a_photo_and_its_upright_copy_give_the_same_features(tmp_path, modes):
    """With one feature, the scan's pixels are stored. With more, Write decodes them again."""
    photos = [saved(KINDS[n % 3], tiff(n)) for n in range(1, 9)]
    copies = [saved("PNG", image=Image.fromarray(pillows(data))) for data in photos]
    (tmp_path / "in").mkdir()
    for number, data in enumerate(photos + copies):
        (tmp_path / f"in/{number:02}.png").write_bytes(data)
    features = {
        mode: {"from": "image", "ops": [{"resize": {"size": [4, 5], "mode": mode}}, "normalize"]}
        for mode in modes
    }
    job = {
        "source": {"path": str(tmp_path / "in"), "format": "images"},
        "features": features | {"path": []},
    }
    output = skewless.run(job, output=tmp_path / "out")
    assert not output.manifest.warnings
    order = np.argsort(scalars(output, "path"))
    for mode in modes:
        records = np.array([np.frombuffer(data, np.uint8) for [data] in stored(output)[mode]])
        np.testing.assert_array_equal(records[order[:8]], records[order[8:]])
    pixels = records[order[8:]].reshape(-1, 3)
    np.testing.assert_allclose(output.fitted("crop")["normalize"]["mean"], pixels.mean(0))
    if len(modes) == 1:
        inputs = {"crop": output.keras_inputs()["crop"]}
        output.export(keras.Model(inputs, keras.layers.Flatten()(inputs["crop"])), tmp_path / "e")
        expected = ((pixels - pixels.mean(0)) / pixels.std(0)).reshape(8, -1)
        served = serve(tmp_path / "e", image=photos)["predictions"]
        np.testing.assert_allclose(served, expected, atol=1e-5)
