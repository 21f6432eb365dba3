"""A user's own parts, for the tests."""

import torch

import torchlsm as lsm


class Product(lsm.Term):
    def __init__(self, n_nodes):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(0.3))
        self.register_buffer("x", torch.linspace(-1, 1, n_nodes))

    def forward(self, source, target):
        return self.weight * self.x[source] * self.x[target] ** 2


class Geometric(lsm.Family):
    name = "geometric"

    def cumulant(self, eta):
        return torch.nn.functional.softplus(eta)

    def tie_cumulant(self, eta, y):
        return y * self.cumulant(eta)


class Manhattan(lsm.Geometry):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(-0.2))

    def forward(self, u, v):
        return -self.weight.exp() * (u - v).abs().sum(-1)


class Student(lsm.Prior):
    def __init__(self):
        super().__init__()
        self.register_buffer("freedom", torch.tensor(4.0))

    def forward(self):
        return torch.distributions.StudentT(self.freedom, 0 * self.freedom, self.freedom / 4)


class Spreading(torch.nn.Linear):
    """An encoder of means and log variances."""

    def forward(self, features):
        mean, log_variance = super().forward(features).chunk(2, -1)
        return mean, log_variance / 4 - 2


def stored_own_parts():
    """What `load` needs for the stored file "own-parts"."""
    features = torch.linspace(-2, 2, 18, dtype=torch.float64).view(6, 3).sin()
    encoder = torch.nn.Linear(3, 2)
    return {"terms": [Product(15)], "family": Geometric(), "encoder": encoder, "features": features}
