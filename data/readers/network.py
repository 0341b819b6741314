"""Finding out quickly whether a download can work, and making one."""

import logging
import os
import re
import threading
import urllib.request
from http.client import HTTPException
from pathlib import Path

from data.errors import DataError, reason

OFFLINE_VARIABLE = "SPARSECAPS_OFFLINE"
# A machine with no network fails at once. These are spent only on a host that stays silent.
_PROBE_SECONDS = 10.0
_STALL_SECONDS = 60.0


def offline() -> bool:
    """Whether the user has forbidden all use of the network."""
    return os.environ.get(OFFLINE_VARIABLE, "") not in ("", "0")


def reachable(url: str, is_needed: bool = False) -> bool:
    """Whether `url` can be fetched. It waits longer for what cannot be done without."""
    if offline():
        return False
    answered, seconds = threading.Event(), _STALL_SECONDS if is_needed else _PROBE_SECONDS

    def probe() -> None:
        try:
            with urllib.request.urlopen(url, timeout=seconds):
                answered.set()
        except (OSError, HTTPException):
            pass

    # A socket's time-out does not cover the name look-up, so the wait is on a thread.
    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    thread.join(seconds)
    return answered.is_set()


def download(url: str, target: Path) -> None:
    """Fetches `url`. `target` appears only once it is whole."""
    cure = f"Fetch it another way and put it in {target.parent}."
    if offline():
        raise DataError(f"{OFFLINE_VARIABLE} is set, so {url} was not downloaded. {cure}")
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=True, timeout=_STALL_SECONDS)
    try:
        pooch.retrieve(url, None, target.name, target.parent, downloader=downloader)
        target.chmod(target.parent.stat().st_mode & 0o666)  # It came as a private temporary file.
    except OSError as error:
        raise DataError(f"Cannot download {url} ({reason(error)}). {cure}") from error


def default_data_dir() -> Path:
    """Where downloads go without --data_dir: the folder that tensorflow-datasets uses."""
    return local_path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets", "TFDS_DATA_DIR")


def local_path(path: str | os.PathLike[str], setting: str) -> Path:
    """The absolute path. Links stay, since a link's own name may be all that tells the format."""
    text = os.fspath(path).removeprefix("file://")
    if re.match(r"[a-z][a-z\d]+://", text):
        raise DataError(
            f"{setting} is {text}, and data is read only from a local or mounted file system. "
            "Copy it there or mount the bucket, and give that place"
            + (" as --data_dir." if setting == "TFDS_DATA_DIR" else ".")
        )
    return Path(os.path.abspath(os.path.expanduser(text)))
