"""Adversarial training in the output space (Tsai et al., CVPR 2018), which is ProDA's warm-up."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from uda_seg.data.batch import Batch
from uda_seg.errors import require_range
from uda_seg.methods.base import Method, target_of
from uda_seg.methods.optimization import Optimization
from uda_seg.methods.passes import Losses, unlabelled
from uda_seg.models.segmenter import Segmenter


class Adversarial(Method):
    """A least-squares discriminator tells the source's softmax (0) from the target's (1), and the student fools it."""

    def __init__(
        self,
        model: Segmenter,
        *,
        adversarial_weight: float = 0.01,
        discriminator_lr: float = 1e-4,
        **parts: Any,
    ) -> None:
        super().__init__(model, **parts)
        require_range("method.adversarial_weight", adversarial_weight, 0)
        self.adversarial_weight = adversarial_weight
        self.critic_optimization = Optimization("adam", discriminator_lr, head_scale=1, weight_decay=0, beta2=0.99)
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([len(model.classes), 64, 128, 256, 512]):
            layers += [nn.Conv2d(inputs, outputs, 3, stride=2, padding=1), nn.ReLU()]
        self.discriminator = nn.Sequential(*layers[:-1], nn.LeakyReLU(0.2), nn.Conv2d(512, 1, 1))

    def configure_optimizers(self) -> Any:
        others = [(name, value) for name, value in self.named_parameters() if not name.startswith("discriminator.")]
        critic = self.critic_optimization.build(self.discriminator.named_parameters())
        return [
            self.optimization.configure(others, self.trainer.max_steps, self.model.backbone),
            self.optimization.scheduled(critic, self.trainer.max_steps),
        ]

    def passes(self, batch: Batch) -> Iterator[Losses]:
        for seen in self.source_passes(self.restyled(batch), batch.source.labels):
            yield self.supervised(seen)
            yield {"discriminator_source": self._verdict(seen.logits.detach()).square().mean()}

        target = target_of(batch)
        for seen in self.student("target", target.images, unlabelled(target)):
            self.discriminator.requires_grad_(False)
            fooling = self.adversarial_weight * self._verdict(seen.logits).square().mean()
            yield {"adversarial": fooling} | self.extra_losses(seen)
            self.discriminator.requires_grad_(True)
            yield {"discriminator_target": (self._verdict(seen.logits.detach()) - 1).square().mean()}

    @classmethod
    def labelled_passes(cls, keys: Any) -> set[str]:
        return {"source"}

    def _verdict(self, logits: Tensor) -> Tensor:
        with self.model.mixed_precision():
            verdict: Tensor = self.discriminator(logits.softmax(1).contiguous(memory_format=torch.channels_last))
        return verdict.float()
