"""Installs each source folder under the one import name: pipelines/ is skewless.pipelines."""

import runpy
from pathlib import Path

from setuptools import setup

FOLDERS = runpy.run_path("schemas/version.py")["FOLDERS"]
PACKAGES = {"skewless": "skewless"} | {
    ".".join(["skewless", *marker.parent.parts]): marker.parent.as_posix()
    for folder in FOLDERS
    for marker in sorted(Path(folder).rglob("__init__.py"))
}

setup(
    packages=list(PACKAGES),
    package_dir=PACKAGES,
    package_data={"skewless": ["py.typed"], "skewless.reports": ["templates/*"]},
    install_requires=[
        "absl-py>=1",
        "apache-beam[gcp]>=2.76,<3",
        "backports.zstd>=1; python_version < '3.14'",
        "chardet>=7.7",
        "cloudpickle>=3",
        "cramjam>=2.9",
        "fastavro>=1.14",
        "gcsfs>=2026.12",
        "google-crc32c>=1.9",
        "isal>=1.6",
        "jinja2>=3.1",
        "keras>=3.16",
        "numpy>=2",
        "openpyxl>=3.1.5",
        "pandas>=2.2",
        "pillow>=11",
        "prometheus-client>=0.20",
        "pyarrow>=25",
        "pydantic>=2.12",
        "rich>=13",
        "ruamel.yaml>=0.18",
        "starlette>=1",
        "tensorflow>=2.21,<2.22",
        "tensorflow-serving-api>=2.19",
        "tensorflow-transform>=1.21,<1.22",
        "tfx-bsl>=1.21,<1.22",
        "tzdata",
        "uvicorn>=0.38",
    ],
    extras_require={
        "dask": ["dask>=2026.11", "distributed>=2026.11"],
        "delta": ["deltalake>=1.7"],
        "onnx": [
            "onnx>=1.24",
            "onnxruntime>=1.31",
            "onnxscript>=0.7",
            "skl2onnx>=1.20",
            "tf2onnx>=1.17",
        ],
        "s3": ["s3fs>=2026.9"],
        "tfds": ["tensorflow-datasets>=4.9", "importlib_resources"],
        "dev": [
            "build",
            "duckdb",
            "import-linter",
            "ipykernel",
            "jax",
            "jsonschema",
            "lightgbm",
            "mkdocstrings[python]",
            "mypy",
            "nbclient",
            "polars",
            "pytest",
            "pytest-xdist",
            "ruff",
            "scikit-learn",
            "xgboost-cpu; sys_platform != 'darwin'",
            "xgboost; sys_platform == 'darwin'",
            "xlsxwriter",
            "zensical",
        ],
        "integration": ["boto3", "gcp-storage-emulator", "playwright"],
    },
)
