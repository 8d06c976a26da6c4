import pytest
import torch
from torch.nn.functional import normalize

from replens.training.objectives import Minibatch, Sizes
from replens.training.objectives.instance_discrimination import InstanceDiscrimination
from replens.training.objectives.simclr import SimCLR

BATCH = Minibatch(torch.tensor([7, 0, 19, 3]), torch.full((4,), -1))


@pytest.mark.parametrize(("images", "negatives"), [(20, 4096), (20, 5), (500, 5)])
def test_instance_discrimination_is_infonce(images, negatives):
    torch.manual_seed(0)
    objective = InstanceDiscrimination(Sizes(6, images, 0), negatives=negatives)
    features, bank = torch.randn(4, 6), objective.bank.clone()
    torch.manual_seed(1)
    candidates = objective.candidates(BATCH.rows)
    assert candidates.shape == (4, 1 + min(negatives, images - 1))
    terms = []
    for feature, row, others in zip(features, BATCH.rows, candidates[:, 1:], strict=True):
        assert row not in others
        v = normalize(objective.head(feature), dim=0)
        positive = torch.exp(v @ bank[row] / 0.07)
        terms.append(-torch.log(positive / (positive + sum(torch.exp(v @ bank[j] / 0.07) for j in others))))
    torch.manual_seed(1)
    torch.testing.assert_close(objective(features, BATCH), sum(terms) / 4)


def test_negatives_are_uniform_over_the_other_rows():
    torch.manual_seed(0)
    negatives = InstanceDiscrimination(Sizes(6, 10, 0), negatives=5).candidates(torch.full((9000,), 3))[:, 1:]
    assert negatives.flatten().bincount().tolist() == pytest.approx([5000] * 3 + [0] + [5000] * 6, rel=0.05)


@torch.no_grad()
def test_the_bank_moves_towards_the_batch_and_nowhere_else():
    objective = InstanceDiscrimination(Sizes(6, 20, 0), momentum=0.8)
    features, expected = torch.randn(4, 6), objective.bank.clone()
    expected[BATCH.rows] = normalize(0.8 * expected[BATCH.rows] + 0.2 * normalize(objective.head(features)))
    objective(features, BATCH)
    objective.after_step()
    torch.testing.assert_close(objective.bank, expected)


@torch.no_grad()
def test_the_bank_starts_as_the_untrained_embeddings():
    objective, features = InstanceDiscrimination(Sizes(6, 20, 0)), torch.randn(4, 6)
    objective.prepare([(features, BATCH)])
    torch.testing.assert_close(objective.bank[BATCH.rows], normalize(objective.head(features)))


def test_simclr_is_nt_xent():
    torch.manual_seed(0)
    objective, features = SimCLR(Sizes(6, 20, 0)), torch.randn(8, 6)
    z = normalize(objective.head(features))
    e = torch.exp(z @ z.T / 0.1)
    terms = [-torch.log(e[i, (i + 4) % 8] / sum(e[i, k] for k in range(8) if k != i)) for i in range(8)]
    torch.testing.assert_close(objective(features, BATCH), sum(terms) / 8)
