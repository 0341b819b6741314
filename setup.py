"""Packaging. The run-time dependencies are listed in requirements.txt alone."""

from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent
REQUIREMENTS = [
    line
    for line in (ROOT / "requirements.txt").read_text(encoding="utf-8").splitlines()
    if line and not line.startswith("#")
]

setup(
    name="sparsecaps",
    version="0.2.0",
    description="Sparse unsupervised capsule networks for TensorFlow 2 and Keras 3",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.11",
    packages=find_packages(include=["capsules*", "data*", "experiments*"]),
    package_data={"capsules": ["py.typed", "assets/*"], "data": ["assets/*"]},
    install_requires=REQUIREMENTS,
    extras_require={
        "dev": ["build", "hypothesis", "mypy", "pandas", "pytest", "pytest-xdist", "ruff"]
    },
    entry_points={"console_scripts": ["sparsecaps = experiments.__main__:main"]},
)
