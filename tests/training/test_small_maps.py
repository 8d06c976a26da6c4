import copy

import timm
import torch
from hypothesis import given
from hypothesis import strategies as st

from replens.training.network import speed_up_small_maps


def assert_same_values_and_gradients(plain, x, **tolerance):
    fast = copy.deepcopy(plain).to(memory_format=torch.channels_last)
    speed_up_small_maps(fast)
    results = []
    for model in (plain, fast):
        out = model(x.requires_grad_())
        results.append([out, *torch.autograd.grad(out.sin().sum(), [x, *model.parameters()])])
    torch.testing.assert_close(*results, **tolerance)


@given(st.integers(1, 4), st.integers(1, 4), st.sampled_from([1, 3, 7]), st.integers(1, 2), st.integers(1, 2))
def test_a_convolution_is_unchanged(height, width, kernel, stride, groups):
    torch.manual_seed(0)
    plain = torch.nn.Conv2d(4, 6, (kernel, 3), stride, (kernel // 2, 1), groups=groups).double()
    assert_same_values_and_gradients(plain, torch.randn(3, 4, height, width).double())


def test_resnet18_is_unchanged_at_32_px():
    torch.manual_seed(0)
    plain = timm.create_model("resnet18", num_classes=0, zero_init_last=False, channels=(8, 8, 16, 16)).double()
    assert_same_values_and_gradients(plain, torch.randn(6, 3, 32, 32).double())
