"""Packaging. requirements.txt lists the run-time dependencies of the usual install.

An extra could only add to them, and the builds of TensorFlow must not lie side by side.
So the variable SPARSECAPS_FOR chooses what takes TensorFlow's place.
"""

import os
import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent


def requirements(target: str) -> list[str]:
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    usual = [line for line in lines if line and not line.startswith("#")]
    builds = {"cpu": "tensorflow", "gpu": "tensorflow[and-cuda]", "tpu": "tensorflow-tpu"}
    if target in builds:
        return [re.sub("^tensorflow(?=>)", builds[target], line) for line in usual]
    if target in ("jax", "torch"):  # The library alone.
        return [target, *(line for line in usual if not line.startswith(("tensor", "importlib")))]
    raise SystemExit(f"SPARSECAPS_FOR must be cpu, gpu, tpu, jax or torch; got {target!r}.")


VERSION = re.findall(r'__version__ = "(.*)"', (ROOT / "capsules/__init__.py").read_text("utf-8"))[0]

setup(
    name="sparsecaps",
    version=VERSION,
    description="Sparse unsupervised capsule networks for Keras 3: TensorFlow, JAX and PyTorch",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license_expression="Apache-2.0 AND CC-BY-SA-3.0",
    license_files=["LICENSE", "NOTICE"],
    python_requires=">=3.11",
    # An editable install then adds this folder to the path. Without that, any folder named
    # data in the user's working folder would take the place of our package.
    package_dir={"": "."},
    packages=find_packages(include=["capsules*", "data*", "experiments*"]),
    package_data={
        "capsules": ["py.typed", "assets/*"],
        "data": ["assets/*"],
        "experiments.exploring": ["page/*"],
        "experiments.reporting": ["*.html"],
    },
    install_requires=requirements(os.environ.get("SPARSECAPS_FOR") or "cpu"),
    extras_require={
        # For the tests under the other backends. PyTorch is pinned to a release with a CPU build.
        "backends": ["jax", "pytest", "pytest-xdist", "torch==2.13.0"],
        "dev": [
            "ai-edge-litert",
            "build",
            "hypothesis",
            "import-linter>=2.6",
            "mypy",
            "pandas",
            "pillow-heif>=1",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-tabulate",
        ],
        "heic": ["pillow-heif>=1"],
    },
    entry_points={"console_scripts": ["sparsecaps = experiments.__main__:main"]},
)
