"""The baseline for text: lower, tokenize, vocabulary and pad, by hand on tf.Transform.

Usage: plain_tft_text.py DOCUMENTS.csv OUT_DIR [Beam flags]
"""

import sys
import tempfile

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from apache_beam.options.pipeline_options import PipelineOptions
from tfx_bsl.public import tfxio


def preprocessing_fn(inputs: dict) -> dict:
    text = tf.strings.lower(inputs["text"], encoding="utf-8")
    words = tf.strings.split(tf.strings.regex_replace(text, r"[^\pL\pM\pN_ ]+", " "))
    ids = tft.compute_and_apply_vocabulary(
        words, top_k=20_000, num_oov_buckets=1, vocab_filename="text"
    )
    return {"text": (ids + 1).to_tensor(shape=[None, 128])}


def main(source: str, out: str, flags: list[str]) -> None:
    schema = tft.DatasetMetadata.from_feature_spec(
        {"text": tf.io.FixedLenFeature([], tf.string)}
    ).schema
    reader = tfxio.CsvTFXIO(source, ["text"], ["baseline"], schema=schema, skip_header_lines=1)
    with (
        tempfile.TemporaryDirectory() as temp,
        beam.Pipeline(options=PipelineOptions(["--runner=FnApiRunner", *flags])) as pipeline,
        tft_beam.Context(temp_dir=temp),
    ):
        raw = (pipeline | reader.BeamSource(), reader.TensorAdapterConfig())
        data, transform_fn = raw | tft_beam.AnalyzeAndTransformDataset(
            preprocessing_fn, output_record_batches=True
        )
        _ = data | tft_beam.EncodeTransformedDataset() | beam.io.WriteToTFRecord(f"{out}/train")
        _ = transform_fn | tft_beam.WriteTransformFn(out)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
