"""What setup.py and the wheel for workers both need to know. It imports nothing."""

VERSION = "0.3.0"
FOLDERS = (
    "cli",
    "columns",
    "inference",
    "pipelines",
    "reports",
    "runtime",
    "schemas",
    "serving",
    "sources",
    "storage",
    "summaries",
    "training",
    "transforms",
)
"""The source folders. Each is installed as a package below `skewless`."""
