import numpy as np
import pytest

from depth_jax.data import rooms


@pytest.mark.parametrize("seed", range(5))
def test_every_pixel_lies_on_a_surface_with_nothing_in_front(seed):
    rng = np.random.default_rng(seed)
    (low, high), rays = rooms.furnish(rng).swapaxes(0, 1), rooms._rays(rng).reshape(3, -1).T
    points = (rays * rooms.render(seed)[1].reshape(-1, 1))[:, None]

    def outside(points):  # Signed distance from each box, in the maximum norm.
        return np.maximum(low - points, points - high).max(-1)

    assert np.abs(outside(points)).min(1).max() < 1e-4
    for share in (0.3, 0.6, 0.99):
        assert (outside(share * points)[:, 1:] > 0).all()


def test_a_seed_always_gives_the_same_room_and_another_seed_another():
    np.testing.assert_array_equal(rooms.render(3)[0], rooms.render(3)[0])
    assert np.abs(rooms.render(3)[1] - rooms.render(4)[1]).mean() > 0.1
