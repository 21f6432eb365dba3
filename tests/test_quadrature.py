import torch
from torch.testing import assert_close

from torchlsm.model.quadrature import following, make_quadrature


def test_nodes_that_follow_the_egos_integrate_their_ties_in_five_dimensions():
    egos = 1.5 * torch.randn(9, 5, generator=torch.Generator().manual_seed(0)).double()
    scale = torch.tensor(1.5).double()
    fixed = make_quadrature(egos, 1.5, torch.zeros(1), 1.0, True, 10.0, 1.0)
    nodes = following(fixed, egos, torch.zeros(9).double(), scale)
    found = (nodes.log_weight - torch.cdist(egos, nodes.positions).square()).exp().sum(1)
    widening = 1 + 2 * scale**2
    exact = widening**-2.5 * (-egos.square().sum(1) / widening).exp()
    assert_close(found, exact, rtol=0.15, atol=0)
