"""Each tensor operation against its equation, written plainly in float64."""

import colorsys
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

from uda_seg import Distortion, UserError, fourier_transfer
from uda_seg.ops import losses, resize, schedules
from uda_seg.ops.draws import Draws
from uda_seg.ops.masks import classmix_mask, small_class_mask
from uda_seg.ops.photometric import colour_jitter, gaussian_blur

from .helpers import noise

CPU = torch.device("cpu")
sides = st.integers(2, 40)


def plain_swap(source, target, beta, window="square"):
    height, width = source.shape[-2:]
    u, v = (np.abs(np.fft.fftfreq(side) * side).round() for side in (height, width))
    b = math.floor(beta * min(height, width))
    inside = (u[:, None] <= b) & (v <= b) if window == "square" else (u[:, None] <= beta * height) & (v <= beta * width)
    ours, theirs = np.fft.fft2(source.astype(float)), np.fft.fft2(target.astype(float))
    return np.fft.ifft2(np.where(inside, abs(theirs), abs(ours)) * np.exp(1j * np.angle(ours))).real


@given(sides, sides, st.floats(0.001, 1), st.sampled_from(["square", "rectangle"]))
def test_the_swap_equals_the_full_transform(height, width, beta, window):
    source, target = 255 * np.random.default_rng(0).random((2, 2, 3, height, width))
    found = fourier_transfer(torch.from_numpy(source), torch.from_numpy(target), beta, window)
    np.testing.assert_allclose(found, plain_swap(source, target, beta, window), atol=1e-8)


@pytest.mark.parametrize("beta", [0.001, 0.01, 0.09, 0.4])
def test_the_swap_is_float32_under_autocast(beta):
    source, target = noise(2, 3, 333, 515)
    with torch.autocast("cpu", torch.bfloat16):
        found = fourier_transfer(torch.from_numpy(source), torch.from_numpy(target), beta)
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found, plain_swap(source, target, beta), atol=0.02)


def test_the_swap_has_a_gradient():
    source, target = torch.rand(2, 1, 6, 9, dtype=torch.float64)
    assert torch.autograd.gradcheck(lambda x: fourier_transfer(x, target, 0.2), source.requires_grad_())


def test_a_black_source_takes_the_targets_amplitudes():
    target = noise(3, 16, 20)
    found = fourier_transfer(torch.zeros(3, 16, 20), torch.from_numpy(target), 0.2)
    np.testing.assert_allclose(found, plain_swap(np.zeros((3, 16, 20)), target, 0.2), atol=1e-3)


def test_beta_zero_is_the_identity_and_bad_input_is_refused():
    source, target = torch.rand(2, 3, 8, 8)
    assert torch.equal(fourier_transfer(source, target, 0), source)
    for beta in (-0.1, 1.1, math.nan):
        with pytest.raises(UserError, match="from 0 to 1"):
            fourier_transfer(source, target, beta)
    with pytest.raises(UserError, match="one size"):
        fourier_transfer(source, target[..., :4], 0.1)


@given(st.lists(st.integers(0, 255), min_size=1, max_size=9, unique=True))
def test_classmix_takes_half_of_the_values_whole(values):
    labels = torch.tensor(values, dtype=torch.uint8).repeat(1, 3, 2)
    mask = classmix_mask(labels, torch.rand(1, 256))
    chosen = labels[mask].unique()
    assert len(chosen) == math.ceil(len(values) / 2)
    assert torch.equal(mask, torch.isin(labels, chosen))


def test_classmix_draws_values_uniformly():
    labels = torch.tensor([0, 0, 0, 0, 3, 7, 255], dtype=torch.uint8).repeat(4000, 1, 1)
    shares = classmix_mask(labels, torch.rand(4000, 256)).float().mean((0, 1))
    np.testing.assert_allclose(shares, 0.5, atol=0.03)


@given(st.lists(st.sampled_from([0, 1, 2, 7, 254, 255]), min_size=1, max_size=40))
def test_the_small_classes_are_half_of_them_and_never_all(pixels):
    by_area = sorted(set(pixels) - {255}, key=lambda value: (pixels.count(value), value))
    wanted = by_area[:-1][: math.ceil(len(by_area) / 2)]
    mask = small_class_mask(torch.tensor([[pixels]], dtype=torch.uint8))
    assert mask.flatten().tolist() == [value in wanted for value in pixels]


@given(st.permutations(range(4)), st.lists(st.floats(-0.5, 0.5, width=32), min_size=4, max_size=4))
def test_jitter_equals_the_hsv_definition(order, amounts):
    pixels = np.concatenate([noise(40, 3), [[0, 0, 0], [255, 255, 255], [90, 90, 90], [200, 200, 10], [9, 0, 9]]])

    def plain(rgb):
        for index in order:
            hue, saturation, value = colorsys.rgb_to_hsv(*rgb)
            rgb = np.clip(
                [
                    rgb + amounts[0],
                    rgb * (1 + amounts[1]),
                    colorsys.hsv_to_rgb(hue, min(1, saturation * (1 + amounts[2])), value),
                    colorsys.hsv_to_rgb((hue + amounts[3]) % 1, saturation, value),
                ][index],
                0,
                1,
            )
        return rgb

    found = colour_jitter(torch.tensor(pixels.T[None, :, None]).float(), torch.tensor([amounts]), list(order))
    np.testing.assert_allclose(found[0, :, 0].T, [255 * plain(rgb / 255) for rgb in pixels], atol=2e-3)


def test_the_short_blur_equals_one_of_51_taps():
    images, sigmas = noise(3, 3, 60, 64).astype(float), [0.15, 0.6, 1.15]
    found = gaussian_blur(torch.tensor(images).float(), torch.tensor(sigmas))
    wanted = [
        gaussian_filter(x, sigma, mode="mirror", radius=25, axes=(1, 2))
        for x, sigma in zip(images, sigmas, strict=True)
    ]
    np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_an_images_distortion_depends_on_its_slot_and_not_on_its_rank():
    images, distort = 255 * torch.rand(1, 3, 16, 16).expand(4, -1, -1, -1), Distortion(0.25, 1, 1)
    whole = distort(images, Draws(1, 5, range(4), CPU), "mixed")
    torch.testing.assert_close(distort(images[2:], Draws(1, 5, range(2, 4), CPU), "mixed"), whole[2:])
    assert not torch.allclose(whole[0], whole[1])
    assert not torch.allclose(whole, distort(images, Draws(1, 6, range(4), CPU), "mixed"))


def test_a_distortion_may_spare_the_hue():
    images, draws = torch.tensor([140.0, 100, 100]).view(1, 3, 1, 1).expand(4, 3, 2, 2), Draws(1, 5, range(4), CPU)
    spared, turned = (Distortion(0.2, 1, 0, hue)(images, draws, "source") for hue in (0, 1))
    assert (spared[:, 1] - spared[:, 2]).abs().max() < 1e-3 < 1 < (turned[:, 1] - turned[:, 2]).abs().max()


def plain_dice(logits, labels, weights):
    p, w = logits.softmax(1), weights * (labels != 255)
    scores = [
        2 * (w * p[:, k] * (labels == k)).sum() / ((w * p[:, k]).sum() + (w * (labels == k)).sum() + 1)
        for k in labels[w > 0].unique().tolist()
    ]
    return (1 - torch.stack(scores).mean()) * w.mean()


def test_dice_and_its_gradient_equal_the_equation():
    logits, weights = torch.randn(2, 5, 6, 7, dtype=torch.float64, requires_grad=True), torch.rand(2, 6, 7).double()
    labels = torch.tensor([0, 0, 0, 1, 3, 255], dtype=torch.uint8)[torch.randint(6, (2, 6, 7))]
    values = [loss(logits, labels, weights) for loss in (losses.dice_loss, plain_dice)]
    torch.testing.assert_close(*[(value, torch.autograd.grad(value, logits)) for value in values])


def test_losses_equal_their_equations():
    logits, other = 3 * torch.randn(2, 2, 5, 6, 7)
    labels = torch.randint(6, (2, 6, 7)).to(torch.uint8)
    labels[labels == 5] = 255
    valid, ones = (labels != 255).numpy(), torch.ones(2, 6, 7)
    p, q = softmax(logits.double().numpy(), 1), softmax(other.double().numpy(), 1)
    one_hot = labels.numpy()[:, None] == np.arange(5)[:, None, None]
    entropy, weights = -(p * np.log(p)).sum(1), losses.mean_over(labels != 255)
    pairs = [
        (losses.cross_entropy(logits, labels, weights), -(one_hot * np.log(p)).sum(1)[valid].mean()),
        (losses.cross_entropy(logits, labels, ones / 2), -(one_hot * np.log(p)).sum(1).mean() / 2),
        (
            losses.reverse_cross_entropy(logits, labels, weights),
            -(p * np.log(np.maximum(one_hot, 1e-4))).sum(1)[valid].mean(),
        ),
        (losses.charbonnier_entropy(logits, ones), (((entropy / np.log(5)) ** 2 + 1e-8) ** 2).mean()),
        (losses.charbonnier_entropy(logits, ones, 1.5, normalised=False), ((entropy**2 + 1e-6) ** 1.5).mean()),
        (losses.divergence(logits, other, ones), (q * np.log(q / p)).mean()),
        (losses.uniformity(logits, ones), -np.log(p).mean()),
    ]
    for found, wanted in pairs:
        assert found.item() == pytest.approx(wanted, rel=1e-5)


@pytest.mark.parametrize("loss", [losses.cross_entropy, losses.dice_loss])
def test_a_crop_that_is_all_ignored_has_no_loss(loss):
    labels = torch.full((1, 4, 4), 255, dtype=torch.uint8)
    assert loss(torch.randn(1, 3, 4, 4), labels, losses.mean_over(labels != 255)) == 0


@given(st.integers(1, 12), st.integers(1, 12), sides, sides, st.booleans(), st.sampled_from([3, 50, 2**22]))
def test_the_fast_argmax_equals_upsampling_all_scores(rows, columns, height, width, aligned, band):
    scores = torch.randn(2, 5, rows, columns, generator=torch.Generator().manual_seed(0))
    full = F.interpolate(scores.double(), (height, width), mode="bilinear", align_corners=aligned)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resize, "BAND_ELEMENTS", band)
        assert torch.equal(resize.upsampled_argmax(scores, (height, width), aligned).long(), full.argmax(1))
        confidence = resize.upsampled_confidence(scores, (height, width), aligned, are_logits=True)
    np.testing.assert_allclose(confidence, full.softmax(1).amax(1), atol=1e-5)


def test_beta_schedules():
    rng = np.random.default_rng(0)
    assert [schedules.Linear(0.0, 0.08)(at, rng) for at in (0, 0.25, 1)] == pytest.approx([0, 0.02, 0.08])
    assert [schedules.Cosine(0.0, 0.08)(at, rng) for at in (0, 1 / 3, 1)] == pytest.approx([0, 0.02, 0.08])
    assert {schedules.Random(choices=[0.01, 0.2])(0, rng) for _ in range(50)} == {0.01, 0.2}
    draws = [schedules.Random(0.1, 0.2)(0, rng) for _ in range(200)]
    assert 0.1 <= min(draws) < 0.11 and 0.19 < max(draws) <= 0.2
