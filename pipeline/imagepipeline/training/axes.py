"""The directions in which features vary most."""

import numpy as np


def main_axes(centred: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the axes as columns, and the variance along each, the largest first.

    This is a randomised SVD. Importing scikit-learn's would take longer than all of it.
    """
    count, width = centred.shape
    basis = np.random.default_rng(0).standard_normal((width, min(most, count, width)), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(centred.T @ (centred @ basis)).Q
    _, lengths, turned = np.linalg.svd(centred @ basis, full_matrices=False)
    return basis @ turned.T, lengths**2 / count
