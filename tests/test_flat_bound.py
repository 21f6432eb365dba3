import pytest
import torch
from torch.testing import assert_close

import torchlsm as lsm
from tests.networks import jitter, random_network
from torchlsm.fast.bound import FlatBound

OPTIONS = [
    {},
    {"terms": [lsm.Activity()], "prior_scale": "learn"},
    {"terms": [lsm.Activity()], "family": "negative_binomial", "dim": 3},
]


@pytest.mark.parametrize("options", OPTIONS)
def test_the_bound_by_hand_equals_autograds_to_the_second_derivative(options, device):
    model = lsm.LatentSpaceModel(random_network(), **options).double()
    jitter(model)
    parameters = list(model.to(device).parameters())

    def derivatives(bound):
        first = torch.autograd.grad(bound(), parameters, materialize_grads=True)
        again = torch.autograd.grad(bound(), parameters, create_graph=True, materialize_grads=True)
        size = sum(one.square().sum() for one in again)
        return bound(), first, torch.autograd.grad(size, parameters, materialize_grads=True)

    by_hand = FlatBound()
    assert_close(derivatives(lambda: by_hand(model, 1)), derivatives(lambda: model.closed_bound(1)))
    assert by_hand._layout is not None  # it did not just hand the work back
