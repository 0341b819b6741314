"""Matrix capsules with EM routing (Hinton, Sabour and Frosst, 2018).

The names in `__all__` are the public interface.
"""

from capsules.em.layers import ConvMatrixCaps, DenseMatrixCaps
from capsules.em.model import MatrixCapsNet
from capsules.em.primary import PrimaryMatrixCaps

__all__ = ["ConvMatrixCaps", "DenseMatrixCaps", "MatrixCapsNet", "PrimaryMatrixCaps"]
