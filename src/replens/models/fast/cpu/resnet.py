"""A ResNet's block, rearranged to pass over memory less often."""

from typing import Any

from timm.models import resnet as timm_resnet
from torch import Tensor, nn
from torchvision.models import resnet as torchvision_resnet

from replens.models.fast.cpu.convolution import Convolution

_BLOCKS = (timm_resnet.BasicBlock, timm_resnet.Bottleneck, torchvision_resnet.BasicBlock, torchvision_resnet.Bottleneck)


class FusedBlock(nn.Module):
    """A residual block whose ReLUs and sum run inside its convolutions.

    It overwrites its input, which in a ResNet nothing else reads.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        *first, last = (Convolution(part, "relu") for name, part in block.named_children() if name.startswith("conv"))
        self.first, self.last = nn.Sequential(*first), last
        self.shortcut = block.downsample or nn.Identity()

    @staticmethod
    def suits(block: nn.Module) -> bool:
        """Only convolutions and ReLUs may be left in it once its norms are folded."""

        def plain(name: str, part: nn.Module) -> bool:
            if name.startswith("conv"):
                return Convolution.suits(part)
            return name == "downsample" or type(part) is (nn.ReLU if name.startswith(("act", "relu")) else nn.Identity)

        return type(block) in _BLOCKS and all(plain(*child) for child in block.named_children())

    def forward(self, images: Tensor) -> Tensor:
        return self.last(self.first(images), self.shortcut(images))
