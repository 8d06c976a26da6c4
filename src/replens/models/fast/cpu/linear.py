"""Linear layers by oneDNN, which on many processors is much faster than the BLAS library."""

from timm.layers import GELU, Mlp
from torch import Tensor, nn

from replens.models.fast.cpu.convolution import Convolution


class Product(nn.Module):
    """A linear layer as a 1 x 1 convolution over its tokens. Some library code reads `weight` and `bias` itself."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias
        conv = nn.Conv2d(linear.in_features, linear.out_features, 1, device="meta")
        conv.weight, conv.bias = nn.Parameter(linear.weight[:, :, None, None]), linear.bias
        self.convolution = Convolution(conv)

    def forward(self, tokens: Tensor) -> Tensor:
        rows = tokens.reshape(len(tokens), 1, -1, tokens.shape[-1]).permute(0, 3, 1, 2)
        return self.convolution(rows).permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)


def fuse_gelu(mlp: nn.Module) -> None:
    """Run the GELU of timm's MLP inside the product before it."""
    if type(mlp) is not Mlp or not isinstance(mlp.fc1, Product):
        return
    if type(mlp.act) is GELU or (type(mlp.act) is nn.GELU and mlp.act.approximate == "none"):
        mlp.fc1.convolution.activation, mlp.act = "gelu", nn.Identity()
