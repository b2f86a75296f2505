import io

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import skewless
from support import rejects, serve, stored, write_csv

RED = (200, 30, 30)


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def pooling_model(output):
    inputs = output.keras_inputs()
    return keras.Model(inputs, keras.layers.GlobalMaxPooling2D()(inputs["image"]))


def test_a_folder_of_mixed_images_with_bad_and_stray_files(tmp_path):
    red = Image.new("RGB", (12, 8), RED)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8))
    files = {
        "red/rgb.JPG": encoded(red, "JPEG"),
        "red/rgba.png": encoded(red.convert("RGBA").resize((5, 9))),
        "red/cmyk.jpeg": encoded(red.convert("CMYK"), "JPEG"),
        "grey/l.png": encoded(Image.new("L", (3, 3), 77)),
        "bad/cut.jpg": encoded(noise, "JPEG")[:900],
        "bad/text.png": b"not an image",
        "bad/huge.png": encoded(Image.new("1", (3000, 3000))),
        "red/.DS_Store": b"\0",
        "red/Thumbs.db": b"\0",
    }
    for name, data in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    job = {
        "source": {"path": str(tmp_path / "in"), "format": "images", "max_rejects": 0.5},
        "features": {"image": [], "path": [], "label": ["vocabulary"]},
        "label": "label",
        "limits": {"image_pixels": 1_000_000},
    }
    output = skewless.run(job, output=tmp_path / "out")
    assert sorted(r["file"].rpartition("in/")[2] for r in rejects(output)) == [
        "bad/cut.jpg",
        "bad/huge.png",
        "bad/text.png",
    ]
    assert output.vocabulary("label") == ["red", "grey"]
    batch, _ = next(iter(output.dataset()))
    assert batch["image"].shape == (4, 9, 12, 3)
    for image, path in zip(batch["image"].numpy(), batch["path"].numpy(), strict=True):
        width, height = Image.open(io.BytesIO(files[path.decode()])).size
        assert np.abs(image[:height, :width] - (RED if path.startswith(b"red") else 77)).max() <= 3
        assert not image[height:].any()
        assert not image[:, width:].any()
    inputs = {"image": output.keras_inputs()["image"]}
    output.export(
        keras.Model(inputs, keras.layers.GlobalMaxPooling2D()(inputs["image"])), tmp_path / "export"
    )
    assert len(output.verify(tmp_path / "export")) == 6
    assert serve(tmp_path / "export", image=[files["grey/l.png"]])["predictions"].tolist() == [
        [77] * 3
    ]


def test_resize_modes_from_a_table_of_paths(tmp_path):
    stripes = (
        np.zeros((2, 6, 3), np.uint8) + np.array([10, 10, 100, 100, 250, 250], np.uint8)[:, None]
    )
    (tmp_path / "a b.png").write_bytes(encoded(Image.fromarray(stripes)))
    job = {
        "source": {
            "path": write_csv(tmp_path / "t.csv", {"file": ["a b.png", "gone.png"]}),
            "max_rejects": 0.5,
        },
        "schema": {"file": "image"},
        "features": {
            m: {"from": "file", "ops": [{"resize": {"size": [3, 3], "mode": m}}]}
            for m in ("stretch", "pad", "crop")
        },
    }
    output = skewless.run(job, output=tmp_path / "out")
    got = {
        name: np.frombuffer(data, np.uint8).reshape(3, 3, 3)[..., 0].tolist()
        for name, [[data]] in stored(output).items()
    }
    assert got == {
        "stretch": [[10, 100, 250]] * 3,
        "pad": [[0] * 3, [10, 100, 250], [0] * 3],
        "crop": [[100] * 3] * 3,
    }
    assert [(r["line"], r["reason"]) for r in rejects(output)] == [
        (3, 'there is no file "gone.png"')
    ]


def test_classes_are_spread_over_the_shards(tmp_path):
    for number in range(120):
        (folder := tmp_path / "in" / "ab"[number // 60]).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.png").write_bytes(encoded(Image.new("L", (1, 1))))
    job = {
        "source": {"path": str(tmp_path / "in"), "format": "images"},
        "features": {"label": ["vocabulary"]},
        "output": {"shards": 3},
    }
    labels = np.reshape(stored(skewless.run(job, output=tmp_path / "out"))["label"], (3, 40))
    assert all(0.25 < share < 0.75 for share in labels.mean(1))


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("cifar"), np.random.default_rng(0)
    pixels = (rng.integers(1, 80, (6, 8, 3, 32, 32)) * np.array([1, 2, 3])[:, None, None]).astype(
        np.uint8
    )
    for images, name in zip(
        pixels, [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"], strict=True
    ):
        (folder / f"{name}.bin").write_bytes(
            b"".join(bytes([n]) + image.tobytes() for n, image in enumerate(images))
        )
    (folder / "batches.meta.txt").write_text("airplane\n")
    job = {
        "source": {"path": str(folder), "format": "cifar10"},
        "features": {"image": ["normalize"], "label": []},
        "label": "label",
    }
    return skewless.run(job, output=folder / "out"), pixels.transpose(0, 1, 3, 4, 2)


def test_cifar10_batches_and_channel_statistics(cifar, tmp_path):
    output, pixels = cifar
    assert output.splits == {"train": 32, "validation": 8, "eval": 8}
    train = pixels[:4].reshape(-1, 3)
    fitted = output.fitted("image")["normalize"]
    np.testing.assert_allclose(
        [fitted["mean"], fitted["variance"]], [train.mean(0), train.var(0)], rtol=1e-9
    )
    assert stored(output, "eval")["image"][3] == [pixels[5, 3].tobytes()]
    expected = (pixels[5] - train.mean(0)) / train.std(0)
    np.testing.assert_allclose(next(iter(output.dataset("eval")))[0]["image"], expected, atol=1e-5)
    output.export(pooling_model(output), tmp_path / "export")
    answer = serve(tmp_path / "export", image=[encoded(Image.fromarray(pixels[5, 0]))])
    np.testing.assert_allclose(answer["predictions"][0], expected[0].max((0, 1)), atol=1e-5)


def test_augmentation_is_a_seeded_crop_and_flip_of_train_only(cifar):
    def images(split, **options):
        return np.concatenate(
            [x["image"] for x, _ in cifar[0].dataset(split, 8, shuffle=False, **options)]
        )

    augment = skewless.Augment(pad_to=40)
    changed = images("train", augment=augment, seed=3)
    choices = []
    for original, image in zip(images("train"), changed, strict=True):
        padded = np.pad(original, [(4, 4), (4, 4), (0, 0)])
        choices += [
            (y, x, s)
            for y in range(9)
            for x in range(9)
            for s in (1, -1)
            if (padded[y : y + 32, x : x + 32][:, ::s] == image).all()
        ]
    assert len(choices) == 32
    assert len(set(choices)) > 20
    assert {flip for _, _, flip in choices} == {1, -1}
    assert (images("train", augment=augment, seed=3) == changed).all()
    assert (images("eval", augment=augment, seed=3) == images("eval")).all()
    epochs = cifar[0].dataset("train", 32, shuffle=False, augment=augment, seed=3)
    assert (next(iter(epochs))[0]["image"] != next(iter(epochs))[0]["image"]).numpy().any()


@pytest.mark.parametrize("shape", [None, [3, 5, 3], [3, 5, 1]])
def test_encoded_or_raw_pixels_in_tfrecords(tmp_path, shape):
    pixels = np.random.default_rng(0).integers(0, 256, shape or [3, 5, 3], np.uint8)
    data = pixels.tobytes() if shape else encoded(Image.fromarray(pixels))
    with tf.io.TFRecordWriter(str(tmp_path / "a.tfrecord")) as writer:
        writer.write(
            tf.train.Example(
                features={"feature": {"image": {"bytes_list": {"value": [data]}}}}
            ).SerializeToString()
        )
    source = {"path": str(tmp_path / "a.tfrecord")} | ({"image_shape": shape} if shape else {})
    output = skewless.run(
        {"source": source, "schema": {"image": "image"}, "features": {"image": []}},
        output=tmp_path / "out",
    )
    assert (next(iter(output.dataset()))["image"][0].numpy() == pixels).all()
    assert output.keras_inputs()["image"].shape[1:] == ((3, 5, 3) if shape else (None, None, 3))


def test_new_images_without_class_folders_have_no_label(tmp_path):
    for folder in ("in/red", "in/blue", "new"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.png").write_bytes(encoded(Image.new("RGB", (2, 2), RED)))
    source = {"path": str(tmp_path / "in"), "format": "images"}
    job = {"source": source, "features": {"image": [], "label": ["vocabulary"]}, "label": "label"}
    output = skewless.run(job, output=tmp_path / "out")
    assert "label" not in stored(output.apply(tmp_path / "new", tmp_path / "flat"))
    assert stored(output.apply(tmp_path / "in", tmp_path / "again"))["label"] in (
        [[0], [1]],
        [[1], [0]],
    )


def test_a_reject_names_its_own_file_beside_images_with_no_class(tmp_path):
    good = encoded(Image.new("RGB", (4, 4), RED))
    files = {f"{label}/{n}.png": good for label in ("cat", "dog") for n in range(10)}
    files |= {f"loose{n}.png": good for n in range(5)}
    broken = [f"cat/broken{n}.png" for n in range(5)]
    for name, data in (files | dict.fromkeys(broken, b"not an image")).items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_bytes(data)
    job = {
        "source": {"path": str(tmp_path / "in"), "format": "images", "max_rejects": 0.5},
        "features": {"image": [], "label": ["vocabulary"]},
        "label": "label",
    }
    found = rejects(skewless.run(job, output=tmp_path / "out"))
    assert sorted(r["file"].rpartition("in/")[2] for r in found if r["column"]) == broken
