import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from common.leakage import fingerprint as module
from common.leakage.fingerprint import SHAPE, compute_fingerprint, compute_similarities, find_nearest


def list_flips(image):
    """Return `image` and its three flips."""
    return [image, image[::-1], image[:, ::-1], image[::-1, ::-1]]


@given(st.integers(0, 999))
def test_one_comparison_equals_the_best_of_four_flips(seed):
    a, b = np.random.default_rng(seed).uniform(0, 255, (2, 64, 64)).astype(np.float32)
    expected = max(
        np.sum(compute_fingerprint(a) * compute_fingerprint(np.ascontiguousarray(flipped))) for flipped in list_flips(b)
    )
    assert np.isclose(
        compute_similarities(compute_fingerprint(a)[None], compute_fingerprint(b)[None])[0, 0], expected, atol=1e-4
    )


def test_the_search_in_blocks_equals_sorting_the_full_matrix(monkeypatch):
    monkeypatch.setattr(module, "SIMILARITY_BLOCK_SIZE", 7 * 30)
    fingerprints = np.random.default_rng(0).standard_normal((30, *SHAPE), np.float32)
    indices, similarities = find_nearest(fingerprints, fingerprints, 5)
    matrix = compute_similarities(fingerprints, fingerprints)
    assert np.array_equal(indices, np.argsort(-matrix)[:, :5])
    assert np.allclose(similarities, -np.sort(-matrix)[:, :5], rtol=1e-4)
