"""Finding out quickly whether a download can work, and making one."""

import logging
import os
import sys
import threading
import urllib.request
from http.client import HTTPException
from pathlib import Path

from data.errors import DataError, reason

OFFLINE_VARIABLE = "SPARSECAPS_OFFLINE"
_PROBE_SECONDS = 3.0
_STALL_SECONDS = 30.0


def offline() -> bool:
    """Whether the user has forbidden all use of the network."""
    return os.environ.get(OFFLINE_VARIABLE, "") not in ("", "0")


def reachable(url: str) -> bool:
    """Whether `url` can be fetched, answered within a few seconds."""
    if offline():
        return False
    answered = threading.Event()

    def probe() -> None:
        try:
            with urllib.request.urlopen(url, timeout=_PROBE_SECONDS):
                answered.set()
        except (OSError, HTTPException):
            pass

    # A socket's time-out does not cover the name look-up, so the wait is on a thread.
    thread = threading.Thread(target=probe, daemon=True)
    thread.start()
    thread.join(_PROBE_SECONDS)
    return answered.is_set()


def download(url: str, target: Path) -> None:
    """Fetches `url`. `target` appears only once it is whole."""
    cure = f"Fetch it another way and put it in {target.parent}."
    if offline():
        raise DataError(f"{OFFLINE_VARIABLE} is set, so {url} was not downloaded. {cure}")
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=_STALL_SECONDS)
    try:
        pooch.retrieve(url, None, target.name, target.parent, downloader=downloader)
        target.chmod(target.parent.stat().st_mode & 0o666)  # It came as a private temporary file.
    except OSError as error:
        raise DataError(f"Cannot download {url} ({reason(error)}). {cure}") from error


def default_data_dir() -> Path:
    """Where downloads go without --data_dir: the folder that tensorflow-datasets uses."""
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser().absolute()
