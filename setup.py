"""Packaging. The run-time dependencies are listed in requirements.txt alone."""

import re
from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
REQUIREMENTS = [
    line
    for line in (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]
VERSION = re.findall(r'__version__ = "(.*)"', (ROOT / "capsules/__init__.py").read_text("utf-8"))[0]

setup(
    name="sparsecaps",
    version=VERSION,
    description="Sparse unsupervised capsule networks for TensorFlow 2 and Keras 3",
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
        "experiments.reporting": ["*.html"],
    },
    install_requires=REQUIREMENTS,
    extras_require={
        "dev": [
            "build",
            "hypothesis",
            "import-linter>=2.6",
            "mypy",
            "pandas",
            "pillow-heif>=1",
            "pytest",
            "pytest-xdist",
            "ruff",
            "types-tabulate",
        ],
        "heic": ["pillow-heif>=1"],
    },
    entry_points={"console_scripts": ["sparsecaps = experiments.__main__:main"]},
)
