"""The authors' networks as plain functions of their state dicts, and random state dicts with their keys."""

import torch
import torch.nn.functional as F

STAGES = {"layer1": (3, 64, 1, 1), "layer2": (4, 128, 2, 1), "layer3": (23, 256, 1, 2), "layer4": (3, 512, 1, 4)}
VGG = [(2, 64), (2, 128), (3, 256), (3, 512), (3, 512)]
BGR_MEAN = torch.tensor([104.00698793, 116.66876762, 122.67891434], dtype=torch.float64).view(3, 1, 1)


def _conv(state, name, outputs, inputs, kernel, bias=False, gain=1.0):
    state[f"{name}.weight"] = gain * torch.randn(outputs, inputs, kernel, kernel) / (inputs * kernel**2) ** 0.5
    if bias:
        state[f"{name}.bias"] = 0.1 * torch.randn(outputs)


def _norm(state, name, width, running=True):
    state |= {f"{name}.weight": 0.5 + 0.5 * torch.rand(width), f"{name}.bias": 0.1 * torch.randn(width)}
    if running:
        state |= {f"{name}.running_mean": 0.1 * torch.randn(width), f"{name}.running_var": 0.5 + torch.rand(width)}


def trunk_state():
    state, inputs = {}, 64
    _conv(state, "conv1", 64, 3, 7)
    _norm(state, "bn1", 64)
    for stage, (blocks, width, _, _) in STAGES.items():
        _conv(state, f"{stage}.0.downsample.0", 4 * width, inputs, 1)
        _norm(state, f"{stage}.0.downsample.1", 4 * width)
        for block in range(blocks):
            for n, shape in enumerate([(width, inputs, 1), (width, width, 3), (4 * width, width, 1)], 1):
                _conv(state, f"{stage}.{block}.conv{n}", *shape)
                _norm(state, f"{stage}.{block}.bn{n}", shape[0])
            inputs = 4 * width
    return state


def deeplab_state():
    state = trunk_state()
    for branch in range(4):
        _conv(state, f"layer5.conv2d_list.{branch}", 19, 2048, 3, bias=True)
    return state


def proda_state(classes):
    state = trunk_state()
    _norm(state, "bn_pretrain", 2048)
    for branch in range(5):
        _conv(state, f"layer5.conv2d_list.{branch}.0", 256, 2048, 3 if branch else 1, bias=True)
        _norm(state, f"layer5.conv2d_list.{branch}.1", 256, running=False)
    for name, shape in (("0", (80, 1280)), ("2", (1280, 80))):
        state[f"layer5.bottleneck.0.se.{name}.weight"] = 0.1 * torch.randn(shape)
        state[f"layer5.bottleneck.0.se.{name}.bias"] = torch.randn(shape[0])
    _conv(state, "layer5.bottleneck.1", 256, 1280, 3, bias=True)
    _norm(state, "layer5.bottleneck.2", 256, running=False)
    _conv(state, "layer5.head.1", classes, 256, 1)
    return state


def vgg_state():
    state, inputs = {}, 3
    for block, (count, width) in enumerate(VGG, 1):
        for n in range(1, count + 1):
            _conv(state, f"conv{block}_{n}", width, inputs, 3, bias=True, gain=1.4)
            inputs = width
    layers = {
        "fc6": (4096, 512, 7),
        "fc7": (4096, 4096, 1),
        "score_fr": (19, 4096, 1),
        "score_pool4": (19, 512, 1),
        "score_pool3": (19, 256, 1),
    }
    for name, shape in layers.items():
        _conv(state, name, *shape, bias=True, gain={"score_pool4": 100, "score_pool3": 1e4}.get(name, 1))
    for name, k in {"upscore2": 4, "upscore_pool4": 4, "upscore8": 16}.items():
        g = 1 - (torch.arange(k) - (k - 1) / 2).abs() / (k / 2)
        state[f"{name}.weight"] = torch.eye(19)[:, :, None, None] * g[:, None] * g
    return state


class Plain:
    """Float64 forward passes from RGB pixels."""

    def __init__(self, state):
        self.state = {key: value.double() for key, value in state.items()}

    def pair(self, name):
        return self.state[f"{name}.weight"], self.state.get(f"{name}.bias")

    def conv(self, x, name, stride=1, padding=0, dilation=1):
        return F.conv2d(x, *self.pair(name), stride, padding, dilation)

    def bn(self, x, name):
        return F.batch_norm(x, self.state[f"{name}.running_mean"], self.state[f"{name}.running_var"], *self.pair(name))

    def trunk(self, x):
        x = F.max_pool2d(self.bn(self.conv(x, "conv1", 2, 3), "bn1").relu(), 3, 2, 1, ceil_mode=True)
        for stage, (blocks, _, stride, dilation) in STAGES.items():
            for block in range(blocks):
                at = f"{stage}.{block}"
                y = self.bn(self.conv(x, f"{at}.conv1", 1 if block else stride), f"{at}.bn1").relu()
                y = self.bn(self.conv(y, f"{at}.conv2", 1, dilation, dilation), f"{at}.bn2").relu()
                shortcut = x if block else self.bn(self.conv(x, f"{at}.downsample.0", stride), f"{at}.downsample.1")
                x = (self.bn(self.conv(y, f"{at}.conv3"), f"{at}.bn3") + shortcut).relu()
        return x

    def deeplab(self, rgb, branches):
        x = self.trunk(rgb.flip(1) - BGR_MEAN)
        return sum(self.conv(x, f"layer5.conv2d_list.{n}", 1, 6 * (n + 1), 6 * (n + 1)) for n in range(branches))

    def proda(self, rgb):
        x = self.bn(self.trunk(rgb.double() / 255), "bn_pretrain")
        maps = [self.conv(x, f"layer5.conv2d_list.{n}.0", 1, 6 * n, max(1, 6 * n)) for n in range(5)]
        x = torch.cat(
            [F.group_norm(y, 32, *self.pair(f"layer5.conv2d_list.{n}.1")).relu() for n, y in enumerate(maps)], 1
        )
        gate = F.linear(x.mean((2, 3)), *self.pair("layer5.bottleneck.0.se.0")).relu()
        x = x * F.linear(gate, *self.pair("layer5.bottleneck.0.se.2")).sigmoid()[:, :, None, None]
        x = F.group_norm(self.conv(x, "layer5.bottleneck.1", 1, 1), 32, *self.pair("layer5.bottleneck.2"))
        return self.conv(x, "layer5.head.1")

    def fcn(self, rgb):
        x, pools = rgb.flip(1) - BGR_MEAN, {}
        for block, (count, _) in enumerate(VGG, 1):
            for n in range(1, count + 1):
                x = self.conv(x, f"conv{block}_{n}", 1, 100 if (block, n) == (1, 1) else 1).relu()
            x = pools[block] = F.max_pool2d(x, 2, ceil_mode=True)
        x = self.conv(self.conv(self.conv(x, "fc6").relu(), "fc7").relu(), "score_fr")
        for up, block, scale, offset in (("upscore2", 4, 0.01, 5), ("upscore_pool4", 3, 0.0001, 9)):
            x = F.conv_transpose2d(x, self.state[f"{up}.weight"], stride=2)
            x = (
                x
                + self.conv(scale * pools[block], f"score_pool{block}")[
                    ..., offset : offset + x.shape[2], offset : offset + x.shape[3]
                ]
            )
        return F.conv_transpose2d(x, self.state["upscore8.weight"], stride=8)[
            ..., 31 : 31 + rgb.shape[2], 31 : 31 + rgb.shape[3]
        ]
