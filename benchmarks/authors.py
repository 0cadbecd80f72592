"""The authors' way, written plainly: float32, channels-first, Pillow for each sample, full FFTs on the host,
a 51×51 blur, one backward pass over both graphs, and NumPy scoring."""

import copy
import random

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn
from torchvision.transforms.functional import adjust_hue, adjust_saturation

from uda_seg.data.classes import CITYSCAPES
from uda_seg.models.deeplab import DilatedResNet

MEAN = np.array([104.00698793, 116.66876762, 122.67891434], np.float32)
IDS = [label_id for label_id, _ in CITYSCAPES.values()]


def swap(source, target, beta, xp=np):
    """With NumPy or with torch as `xp`."""
    ours, theirs = (xp.fft.fftshift(xp.fft.fft2(each), (-2, -1)) for each in (source, target))
    amplitude, phase, wanted = xp.abs(ours), xp.angle(ours), xp.abs(theirs)
    height, width = source.shape[-2:]
    b = int(beta * min(height, width))
    window = ..., slice(height // 2 - b, height // 2 + b + 1), slice(width // 2 - b, width // 2 + b + 1)
    amplitude[window] = wanted[window]
    return xp.fft.ifft2(xp.fft.ifftshift(amplitude * xp.exp(1j * phase), (-2, -1))).real


def read_image(path, size):
    return np.asarray(Image.open(path).convert("RGB").resize(size[::-1], Image.Resampling.BICUBIC), np.float32)


def read_labels(path, size=None):
    image = Image.open(path)
    raw = np.asarray(image.resize(size[::-1], Image.Resampling.NEAREST) if size else image)
    labels = np.full(raw.shape, 255, np.float32)
    for index, label_id in enumerate(IDS):
        labels[raw == label_id] = index
    return labels


def as_input(pixels):
    return torch.from_numpy((pixels[:, :, ::-1] - MEAN).transpose(2, 0, 1).copy())


def load_sample(image, label, size, crop):
    top, left = (random.randint(0, side - cut) for side, cut in zip(size, crop, strict=True))
    window = np.s_[top : top + crop[0], left : left + crop[1]]
    return as_input(read_image(image, size)[window]), label and torch.from_numpy(
        read_labels(label, size)[window].copy()
    )


class DeepLab(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.trunk = DilatedResNet()  # torchvision's blocks, as the authors' are
        self.branches = nn.ModuleList(nn.Conv2d(2048, 19, 3, 1, 6 * n, 6 * n) for n in range(1, branches + 1))
        for module in self.trunk.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.requires_grad_(False)

    def forward(self, images):
        [features] = self.trunk(images)
        return sum(branch(features) for branch in self.branches), features


class Training:
    """One step of `method`. `tuned` adds channels-last and `dtype` autocast, and nothing else."""

    def __init__(self, method, device, tuned=False, dtype=None):
        self.method, self.device, self.dtype = method, device, dtype
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.student = DeepLab(4 if method == "fda" else 2).to(device, memory_format=self.layout)
        self.teacher = None if method == "fda" else copy.deepcopy(self.student).requires_grad_(False)
        self.table = torch.randn(19, 300, device=device)
        self.projections = nn.ModuleList([nn.Conv2d(2048, 256, 1), nn.Conv2d(300, 256, 1)]).to(device)
        trained = [each for each in (*self.student.parameters(), *self.projections.parameters()) if each.requires_grad]
        self.optimizer = torch.optim.SGD(trained, 2.5e-4, momentum=0.9, weight_decay=5e-4, foreach=False)

    def step(self, source, labels, target):
        self.optimizer.zero_grad()
        loss = (self._fda if self.method == "fda" else self._dacs)(source, labels.long().to(self.device), target)
        loss.backward()
        self.optimizer.step()
        if self.teacher:
            for own, other in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
                own.data[:] = 0.99 * own.data + 0.01 * other.data
        return loss.item()

    def _run(self, network, images):
        with torch.autocast(self.device.type, self.dtype, enabled=self.dtype is not None):
            logits, features = network(images.to(self.device, memory_format=self.layout))
        return logits.float(), features

    def _fda(self, source, labels, target):
        logits, _ = self._run(self.student, swap(source, target, 0.01, torch))
        loss = F.cross_entropy(_enlarge(logits, labels.shape[1:]), labels, ignore_index=255)
        logits, _ = self._run(self.student, target)
        entropy = -(logits.softmax(1) * logits.log_softmax(1)).sum(1) / 2.9444
        return loss + 0.005 * ((entropy**2 + 1e-8) ** 2).mean()

    def _dacs(self, source, labels, target):
        source, target, size = source.to(self.device), target.to(self.device), labels.shape[1:]
        logits, features = self._run(self.student, source)
        loss = F.cross_entropy(_enlarge(logits, size), labels, ignore_index=255) + self._prior(features, labels)
        confidence, pseudo = _enlarge(self._run(self.teacher, target)[0], size).softmax(1).max(1)
        share = (confidence >= 0.968).sum().item() / pseudo.numel()
        masks = []
        for label in labels:
            values = label.unique()
            masks.append(torch.isin(label, values[np.random.permutation(len(values))[: (len(values) + 1) // 2]]))
        mask = torch.stack(masks).long()
        mixed, labels = mask[:, None] * source + (1 - mask[:, None]) * target, mask * labels + (1 - mask) * pseudo
        logits, features = self._run(self.student, _distort(mixed))
        pixel_losses = F.cross_entropy(_enlarge(logits, size), labels, ignore_index=255, reduction="none")
        return loss + (pixel_losses * (mask + (1 - mask) * share)).mean() + self._prior(features, labels)

    def _prior(self, features, labels):
        if self.method != "dap":
            return 0
        prior = _enlarge(self.table[labels.clamp(max=18)].permute(0, 3, 1, 2), features.shape[2:])
        return F.mse_loss(self.projections[0](features.float()), self.projections[1](prior))


def _enlarge(maps, size):
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=True)


def _distort(images):
    mean = torch.from_numpy(MEAN).to(images.device)[:, None, None]
    if random.random() < 0.8:
        brightness, contrast, saturation, hue = np.random.uniform(-0.25, 0.25, 4).tolist()
        unit = (((images + mean) / 255 + brightness).clamp(0, 1) * (1 + contrast)).clamp(0, 1)
        images = 255 * adjust_hue(adjust_saturation(unit, 1 + saturation), hue) - mean
    if random.random() < 0.5:
        line = (-0.5 * (torch.arange(-25, 26, device=images.device) / random.uniform(0.15, 1.15)) ** 2).softmax(0)
        images = F.conv2d(
            F.pad(images, [25] * 4, mode="reflect"), torch.outer(line, line).expand(3, 1, -1, -1), groups=3
        )
    return images


def _probabilities(network, path, size, output_size):
    return _enlarge(network(as_input(read_image(path, size))[None]), output_size).softmax(1)[0].cpu().numpy()


def evaluate(network, samples, size):
    confusion = np.zeros((19, 19), np.int64)
    for sample in samples:
        labels = read_labels(sample.label).astype(int).ravel()
        predicted = _probabilities(network, sample.image, size, Image.open(sample.label).size[::-1]).argmax(0).ravel()
        counted = labels < 19
        confusion += np.bincount(19 * labels[counted] + predicted[counted], minlength=19**2).reshape(19, 19)
    return confusion


def predict(network, samples, size, folder):
    for index, sample in enumerate(samples):
        probabilities = _probabilities(network, sample.image, size, Image.open(sample.image).size[::-1])
        Image.fromarray(probabilities.argmax(0).astype(np.uint8)).save(folder / f"{index}.png")


def pseudo_label(network, samples, size, folder):
    labels, confidences = np.zeros((2, len(samples), *size))
    for index, sample in enumerate(samples):
        probabilities = _probabilities(network, sample.image, size, size)
        labels[index], confidences[index] = probabilities.argmax(0), probabilities.max(0)
    for c in range(19):
        ordered = np.sort(confidences[labels == c])
        threshold = min(0.9, ordered[int(0.66 * len(ordered))]) if len(ordered) else 0
        labels[(labels == c) & (confidences < threshold)] = 255
    for index, mask in enumerate(labels):
        Image.fromarray(mask.astype(np.uint8)).save(folder / f"{index}.png")
