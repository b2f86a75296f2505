"""The formats in which records are written."""

from collections.abc import Mapping

from ...schemas.manifest import FeatureSpec
from ...schemas.settings import OutputSettings
from .base import Sink
from .parquet import ParquetSink
from .tfrecord import TfRecordSink

_SINKS: dict[str, type[Sink]] = {"tfrecord": TfRecordSink, "parquet": ParquetSink}


def sink_for(features: Mapping[str, FeatureSpec], settings: OutputSettings) -> Sink:
    return _SINKS[settings.format](features, settings)
