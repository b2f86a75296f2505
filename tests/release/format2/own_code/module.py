import tensorflow_transform as tft


def preprocessing_fn(inputs):
    return {
        "x_scaled": tft.scale_to_0_1(inputs["x"]),
        "word_id": tft.compute_and_apply_vocabulary(inputs["word"], num_oov_buckets=1),
    }
