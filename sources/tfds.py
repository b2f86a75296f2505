"""A prepared TensorFlow Datasets dataset, read straight from its TFRecords."""

import importlib.util
import os
import re
from collections.abc import Iterable

from ..schemas.errors import DataError, JobError, quoted
from ..schemas.job import ReadSettings
from ..schemas.settings import SPLIT_NAME_RULE, is_split_name
from ..storage.locate import locate
from ..storage.location import Location
from .base import SourceFile
from .tfrecord import TFRecords

INFO_FILE = "dataset_info.json"
_SHARD = re.compile(r"\.(tfrecord|array_record|riegeli)")


class Tfds(TFRecords):
    name = "tfds"
    extensions = ()
    takes_name = is_dataset = has_side_files = True

    def owns(self, names: Iterable[str]) -> bool:
        """Hugging Face's datasets have a file of the same name, beside files of other formats."""
        paths = [name.rpartition("/") for name in names]
        with_info = {folder for folder, _, file in paths if file == INFO_FILE}
        return any(folder in with_info and _SHARD.search(file) for folder, _, file in paths)

    def default_path(self) -> str:
        return os.environ.get("TFDS_DATA_DIR", "~/tensorflow_datasets")

    def select(
        self, folder: Location, files: dict[str, int], settings: ReadSettings
    ) -> list[SourceFile]:
        if importlib.util.find_spec("tensorflow_datasets") is None:
            raise JobError(
                f"{settings.place}: format tfds needs TensorFlow Datasets. "
                "Install skewless with its tfds extra."
            )
        import tensorflow_datasets as tfds

        name = settings.source.name
        prepared = [
            path.removesuffix(INFO_FILE) for path in files if path.rpartition("/")[2] == INFO_FILE
        ]
        if name:
            prepared = [path for path in prepared if path.startswith(name.replace(":", "/") + "/")]
        if len({path.rstrip("/").rpartition("/")[0] for path in prepared}) != 1:
            found = ", ".join(prepared) or "none"
            raise DataError(
                f"{folder}: expected one prepared "
                f"dataset{f' named {quoted(name)}' if name else ''}, and found "
                f"{found}. Prepare it with `tfds build`, or give source.name as "
                "NAME/CONFIG:VERSION."
            )
        newest = max(
            prepared,
            key=lambda path: [
                int(n) for n in path.rstrip("/").rpartition("/")[2].split(".") if n.isdecimal()
            ],
        )
        info = tfds.builder_from_directory((folder / newest).path).info
        if info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
            raise DataError(
                f"{folder}: prepared as {info.file_format.value}. "
                "Prepare it with --file_format=tfrecord."
            )
        selected = []
        for split, details in info.splits.items():
            if not is_split_name(split):
                raise DataError(f"{folder}: has a split named {quoted(split)}. {SPLIT_NAME_RULE}")
            for shard in map(locate, details.filepaths):
                if (size := shard.size()) is None:
                    raise DataError(
                        f"{shard}: a shard of the dataset is missing. Prepare it again."
                    )
                selected.append(SourceFile(shard, str(shard), size, split=split))
        return selected
