"""segmentation_models.pytorch's DeepLabV3+ on MobileNetV2, as a backbone and a head."""

import segmentation_models_pytorch as smp
from segmentation_models_pytorch.decoders.deeplabv3.decoder import DeepLabV3PlusDecoder
from torch import nn
from torch.nn import functional as F

import uda_seg

STRIDE = 16


class Encoder(uda_seg.Backbone):
    takes_any_size = True

    def __init__(self, name, pretrained):
        super().__init__()
        weights = "imagenet" if pretrained else None
        self.net = smp.encoders.get_encoder(name, weights=weights, output_stride=STRIDE)
        self.channels = self.net.out_channels

    def forward(self, images):
        size = [round(side / STRIDE) * STRIDE for side in images.shape[2:]]
        return self.net(F.interpolate(images, size, mode="bilinear") if size != list(images.shape[2:]) else images)


class Decoder(uda_seg.Head):
    """With the defaults of `smp.DeepLabV3Plus`. The logits are enlarged by what runs it, as the student's are."""

    width = 256

    def __init__(self, channels, classes):
        super().__init__()
        self.net = DeepLabV3PlusDecoder(channels, 5, self.width, (12, 24, 36), STRIDE, True, 0.5)
        self.classify = nn.Conv2d(self.width, classes, 1)

    def forward(self, features):
        embedding = self.net(features)
        return self.classify(embedding), embedding
