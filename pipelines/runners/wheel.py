"""Packs the running skewless into a wheel for Beam to install on workers.

It works from the imported files, so it needs no checkout, no build tool and no network.
"""

import base64
import contextlib
import hashlib
import os
import re
import zipfile
from importlib import metadata

from ...schemas.version import VERSION
from .installation import own_files


def build_wheel(folder: str) -> str:
    files = own_files()
    info = f"skewless-{VERSION}.dist-info"
    header = ["Metadata-Version: 2.1", "Name: skewless", f"Version: {VERSION}"]
    files[f"{info}/METADATA"] = "\n".join(
        [*header, *(f"Requires-Dist: {r}" for r in _pins()), ""]
    ).encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: skewless\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{name},sha256={_digest(data)},{len(data)}" for name, data in files.items()]
    files[f"{info}/RECORD"] = "\n".join([*record, f"{info}/RECORD,,", ""]).encode()
    wheel = os.path.join(folder, f"skewless-{VERSION}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return wheel


def _pins() -> list[str]:
    """The launcher's own versions, since workers unpickle what it pickles."""
    wanted = [r for r in metadata.requires("skewless") or [] if "extra ==" not in r]
    names = [re.split(r"[^\w.-]", requirement)[0] for requirement in wanted]
    pins = []
    for name in (*names, "s3fs"):
        # s3fs is an extra, and a newer Python needs no backport.
        with contextlib.suppress(metadata.PackageNotFoundError):
            pins.append(f"{name}=={metadata.version(name)}")
    return pins


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
