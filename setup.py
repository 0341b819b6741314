"""Packaging. requirements.txt lists the run-time dependencies of the usual install.

An extra could only add to them, and the builds of TensorFlow must not lie side by side.
So the variable SPARSECAPS_FOR chooses what takes TensorFlow's place.
"""

import os
import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
OTHER_BACKENDS = {"jax": "jax>=0.12", "torch": "torch>=2.16"}
TARGET = os.environ.get("SPARSECAPS_FOR") or "cpu"


def requirements(target: str) -> list[str]:
    lines = (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    usual = [line for line in lines if line and not line.startswith("#")]
    builds = {"cpu": "tensorflow", "gpu": "tensorflow[and-cuda]"}
    if target in builds:
        return [re.sub("^tensorflow(?=>)", builds[target], line) for line in usual]
    if target == "tpu":  # Its releases lag behind, and each brings its own TensorBoard.
        others = (line for line in usual if not line.startswith(("tensorflow>", "tensorboard")))
        return ["tensorflow-tpu>=2.20,<3", *others]
    if target in OTHER_BACKENDS:  # The library alone.
        for_tensorflow = ("tensor", "importlib", "numpy<")
        others = (line for line in usual if not line.startswith(for_tensorflow))
        return [OTHER_BACKENDS[target], *others]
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
    # tensorflow-tpu has no build for Python 3.14.
    python_requires=">=3.13" if TARGET == "tpu" else ">=3.14",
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
    install_requires=requirements(TARGET),
    extras_require={
        # For the tests under the other backends.
        "backends": [*OTHER_BACKENDS.values(), "pytest", "pytest-xdist"],
        "dev": [
            "ai-edge-litert",
            "build",
            "hypothesis",
            "import-linter>=2.18",
            "mypy",
            "pandas",
            "pillow-heif>=1.10",
            "playwright",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-tabulate",
        ],
        "heic": ["pillow-heif>=1.10"],
    },
    entry_points={"console_scripts": ["sparsecaps = experiments.__main__:main"]},
)
