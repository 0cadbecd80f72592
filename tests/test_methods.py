"""Each method's steps against its algorithm, written plainly in float64."""

import copy
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning import Callback, Trainer
from torch import nn

import uda_seg
from uda_seg import (
    ConfidenceRule,
    Distortion,
    DistributionAlignment,
    MeanTeacher,
    Optimization,
    PriorLoss,
    PrototypeVote,
    Seen,
    Supervision,
)
from uda_seg.data.pseudo_labels import PseudoLabels
from uda_seg.data.synthetic import CLASSES
from uda_seg.methods import parts
from uda_seg.methods.parts import ColourMatching
from uda_seg.methods.passes import Pass
from uda_seg.models.segmenter import Output
from uda_seg.ops.draws import Draws
from uda_seg.ops.masks import small_class_mask
from uda_seg.self_training.denoising import PrototypeDenoising
from uda_seg.store import checkpoint
from uda_seg.training.building import build_data

from .helpers import at_step, config_of, stored_labels, tiny
from .test_ops import plain_dice, plain_swap

STEPS, LR = 3, 0.02
SGD = Optimization("sgd", LR, head_scale=2, weight_decay=5e-4)
CLEAN = Distortion(0, 0, 0)


class Recorder(Callback):
    def __init__(self):
        self.steps = []

    def on_train_batch_end(self, trainer, method, outputs, batch, index):
        self.steps.append((batch, method.draws, {key: float(value) for key, value in trainer.callback_metrics.items()}))


def run(method, data, steps=STEPS, **options):
    recorder = Recorder()
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    Trainer(
        accelerator="cpu",
        max_steps=steps,
        log_every_n_steps=1,
        limit_val_batches=0,
        callbacks=[recorder],
        **quiet,
        **options,
    ).fit(method, data)
    return recorder.steps


@pytest.fixture
def model(trained):
    return checkpoint.restore(checkpoint.read(trained))[0].train()


@pytest.fixture
def data(streets):
    return lambda *keys: build_data(config_of(*tiny(streets, "unused", "workers=0", "crop=[64,64]", *keys)))


def up(maps, size=(64, 64)):
    return F.interpolate(maps, size, mode="bilinear")


def ce(logits, labels, **options):
    return F.cross_entropy(logits, labels.long(), ignore_index=255, **options)


def assert_trains_as(method, data, plain_loss):
    """Plain SGD on `plain_loss`, with one backward pass and a mean teacher, must give the method's weights.

    Both run in float64, the swap too, as in float32 a ReLU near 0 falls on another side on another processor.
    """
    student = copy.deepcopy(method.model).double()
    teacher, start = copy.deepcopy(student).requires_grad_(False), copy.deepcopy(student.state_dict())
    groups = [{"params": student.backbone.parameters()}, {"params": student.head.parameters()}]
    optimizer = torch.optim.SGD(groups, LR, momentum=0.9, weight_decay=5e-4)
    with mock.patch.object(parts, "fourier_transfer", lambda x, *rest: uda_seg.fourier_transfer(x.double(), *rest)):
        steps = run(method.double(), data)
    for step, (batch, draws, _) in enumerate(steps):
        for group, scale in zip(optimizer.param_groups, (1, 2), strict=True):
            group["lr"] = scale * LR * (1 - step / STEPS) ** 0.9
        optimizer.zero_grad()
        plain_loss(student, teacher, batch, draws).backward()
        optimizer.step()
        momentum = min(1 - 1 / (step + 1), 0.6)
        for own, other in zip(teacher.parameters(), student.parameters(), strict=True):
            own.copy_(momentum * own + (1 - momentum) * other.detach())
    found, wanted = (
        torch.cat([(value - start[key]).flatten() for key, value in net.named_parameters()])
        for net in (method.model, student)
    )
    assert (found - wanted).norm() < 1e-5 * wanted.norm()


def test_fda(model, data):
    def plain(student, teacher, batch, draws):
        styled = torch.from_numpy(plain_swap(batch.source.images.numpy(), batch.target.images.numpy(), 0.05))
        source = ce(up(student(styled).logits), batch.source.labels)
        p = student(batch.target.images.double()).logits.softmax(1)
        entropy = -(p * p.log()).sum(1) / np.log(len(CLASSES))
        return source + 3 * ((entropy**2 + 1e-8) ** 2).mean()

    assert_trains_as(uda_seg.FDA(model, beta=0.05, entropy_weight=3, optimization=SGD), data(), plain)


def test_fda_self_training_takes_its_style_from_another_image(model, data, trained, streets, tmp_path):
    def plain(student, teacher, batch, draws):
        assert not torch.equal(batch.target.style, batch.target.images)
        styled = torch.from_numpy(plain_swap(batch.source.images.numpy(), batch.target.style.numpy(), 0.05))
        source = ce(up(student(styled).logits), batch.source.labels)
        return source + ce(up(student(batch.target.images.double()).logits), batch.target.hard_labels)

    method = uda_seg.FDA(model, beta=0.05, entropy_weight=0, self_training=True, optimization=SGD)
    assert_trains_as(method, data(stored_labels(trained, streets, tmp_path, "class_balanced")), plain)


def test_dacs_with_masked_consistency(model, data):
    def plain(student, teacher, batch, draws):
        images, labels, target = batch.source.images.double(), batch.source.labels.long(), batch.target.images.double()
        confidence, pseudo = up(teacher(target).logits).softmax(1).max(1)
        share = (confidence >= 0.8).double().mean()
        assert 0.1 < share < 0.9
        masks = []
        for label, priority in zip(labels, draws.per_image("classmix", 256), strict=True):
            values = sorted(label.unique().tolist(), key=lambda value: priority[value])
            masks.append(torch.isin(label, torch.tensor(values[: (len(values) + 1) // 2])))
        m = torch.stack(masks).long()
        mixed = up(student(m[:, None] * images + (1 - m[:, None]) * target).logits)
        loss = (ce(mixed, m * labels + (1 - m) * pseudo, reduction="none") * (m + (1 - m) * share)).mean()
        holes = (draws.per_image("holes", 4, 4) < 0.7).repeat_interleave(16, 1).repeat_interleave(16, 2)[:, None]
        masked = share * ce(up(student(torch.where(holes, student.mean, target)).logits), pseudo)
        return ce(up(student(images).logits), labels) + loss + masked

    parts = {
        "teacher": MeanTeacher(0.6),
        "confidence": ConfidenceRule(0.8),
        "distortion": CLEAN,
        "masking": 0.7,
        "mask_patch": 16,
    }
    assert_trains_as(uda_seg.DACS(model, optimization=SGD, **parts), data(), plain)


def test_a_student_with_another_view_gets_labels_that_moved_with_it_and_ends_on_the_source(model, data):
    rows, columns = (torch.arange(64) - 5) % 64, (68 - torch.arange(64)) % 64

    def plain(student, teacher, batch, draws):
        images, labels, target = batch.source.images.double(), batch.source.labels.long(), batch.target.images.double()
        source = ce(up(student(images).logits), labels)
        if draws.step == STEPS - 1:
            return source
        pseudo = up(teacher(target).logits).argmax(1)
        m = small_class_mask(batch.source.labels)
        mixed = up(student(torch.where(m[:, None], images, target[:, :, rows][..., columns])).logits)
        return source + ce(mixed, torch.where(m, labels, pseudo[:, rows][..., columns]), reduction="none").mean()

    parts = {"teacher": MeanTeacher(0.6, tail=0.4), "confidence": ConfidenceRule(0), "distortion": CLEAN}
    method = uda_seg.DACS(model, paste="smallest", flip=True, shift=5, optimization=SGD, **parts)
    assert_trains_as(method, data(), plain)


def test_the_default_recipe_mirrors_nothing_where_left_and_right_matter():
    flips = [config_of("experiment=best_day", *keys).method.flip for keys in ([], ["augment.flip=false"])]
    assert flips == [True, False] and not config_of("experiment=dacs_gta", "method=rare_mix").method.flip


def test_a_late_teacher_starts_as_the_student_and_then_averages(model, data, monkeypatch):
    method, weights = uda_seg.DACS(model, teacher=MeanTeacher(0.6, start=0.7), optimization=SGD), []

    def record(_):
        networks = model, method.teacher.network
        weights.append([torch.cat([each.detach().flatten() for each in net.parameters()]) for net in networks])

    for step in (2, 3, 4):
        at_step(monkeypatch, step, record)
    run(method, data(), steps=4)
    (earlier, _), (start, copied), (student, averaged) = weights
    assert torch.equal(copied, start) and not torch.equal(earlier, start)
    torch.testing.assert_close(averaged, 0.6 * start + 0.4 * student)


def test_the_default_recipes_self_training(model, data):
    past, bias = {}, torch.zeros(len(CLASSES), 1, 1, dtype=torch.float64)

    def recent(name, value):
        past[name] = 0.98 * past.get(name, 0) + value
        return past[name]

    def label(output):
        p, features = up(output.logits).softmax(1), output.features.permute(0, 2, 3, 1)
        members = F.avg_pool2d(p, 64 // features.shape[1]).permute(0, 2, 3, 1)
        directions = F.normalize(features - recent("mean", features.mean((0, 1, 2))) / recent("steps", 1), dim=3)
        sums = recent("sums", members.flatten(0, 2).T @ directions.flatten(0, 2))
        centres = sums / recent("cells", members.sum((0, 1, 2)))[:, None]
        votes = -(directions[..., None, :] - centres).square().sum(4) / 2
        wide = recent("coarse", members.square().mean((0, 1, 2))) / recent("fine", p.square().mean((0, 2, 3))) > 0.5
        votes[..., ~wide] = (members * votes)[..., wide].sum(3, True) / members[..., wide].sum(3, True)
        confidence, pseudo = (up(output.logits) + 8 * up(votes.permute(0, 3, 1, 2)) + bias).softmax(1).max(1)
        own, given = (F.one_hot(each, len(CLASSES)).double().mean((0, 1, 2)) for each in (p.argmax(1), pseudo))
        share = torch.where(wide, p.mean((0, 2, 3)), own)
        past["usual"] = 0.95 * past.get("usual", share) + 0.05 * share
        bias.add_(0.1 * ((share - given) / past["usual"]).nan_to_num().clamp(-3, 3)[:, None, None])
        assert 0.02 < (confidence < 0.8).double().mean() < 0.9 and (pseudo != p.argmax(1)).any()
        return pseudo.masked_fill(confidence < 0.8, 255)

    def loss(logits, labels):
        return ce(logits, labels, reduction="none").mean() + 2 * plain_dice(logits, labels, torch.ones(labels.shape))

    def plain(student, teacher, batch, draws):
        images, labels, target = batch.source.images.double(), batch.source.labels.long(), batch.target.images.double()
        masks = []
        for each in labels:
            values, areas = each.unique(return_counts=True)
            masks.append(torch.isin(each, values[areas.argsort()][:-1][: (len(values) + 1) // 2]))
        m = torch.stack(masks)
        mixed = up(student(torch.where(m[:, None], images, target)).logits)
        return loss(up(student(images).logits), labels) + loss(mixed, torch.where(m, labels, label(teacher(target))))

    refiners = [
        PrototypeVote(CLASSES, model.backbone.channels[-1], 8, "width"),
        DistributionAlignment(CLASSES, "mixed", -11),
    ]
    chain = {"teacher": MeanTeacher(0.6), "refiners": refiners, "confidence": ConfidenceRule(0, 0.8)}
    method = uda_seg.DACS(model, paste="smallest", dice=2, **chain, distortion=CLEAN, optimization=SGD)
    assert_trains_as(method, data(), plain)


@pytest.mark.parametrize("aligned", [True, False])
@pytest.mark.parametrize("shrink", ["bilinear", "nearest"])
def test_the_prior_loss_equals_the_full_size_map_shrunk(aligned, shrink):
    table, features = torch.randn(4, 9), torch.randn(2, 6, 5, 7)
    labels = torch.randint(5, (2, 33, 50)).to(torch.uint8)
    labels[labels == 4] = 255
    loss = PriorLoss(table, 6, weight=0.5, dimension=8, projection="learned", shrink=shrink, normalise=False)
    seen = Pass(
        "source", slice(0, 2), features, Output(features, features, features), aligned, Supervision(labels, labels)
    )
    found = loss(seen)

    loss, valid = loss.double(), (labels != 255).double()[:, None]
    mode = {"mode": "bilinear", "align_corners": aligned} if shrink == "bilinear" else {"mode": "nearest-exact"}
    full = table.double()[labels.long().clamp(max=3)].permute(0, 3, 1, 2) * valid
    cells = F.interpolate(valid, (5, 7), **mode)
    prior = loss.prior((F.interpolate(full, (5, 7), **mode) / cells.clamp(min=1e-12)).permute(0, 2, 3, 1))
    errors = (loss.visual(features.double()).permute(0, 2, 3, 1) - prior).square().mean(-1)
    assert found.item() == pytest.approx(0.5 * (errors * cells[:, 0]).sum().item() / cells.sum().item(), rel=1e-5)


def test_dap_adds_a_prior_that_keeps_its_spread(model, data):
    logged = [metrics for _, _, metrics in run(uda_seg.DAP(model, optimization=SGD), data())]
    assert logged[0]["loss/source_prior"] > 0 and logged[0]["loss/mixed_prior"] > 0
    assert [each["prior/spread"] for each in logged] == pytest.approx([(2 * 6 / 5) ** 0.5] * STEPS)  # a regular simplex


def in_view(maps, theta, size=(16, 16), mode="bilinear"):
    grid = F.affine_grid(theta.double(), [len(maps), 1, *size], align_corners=False)
    return F.grid_sample(maps.double(), grid, mode, "border", align_corners=False)


def class_means(embedding, logits):
    for features, predicted in zip(embedding, logits.argmax(1), strict=True):
        yield from (
            (k, features[:, predicted == k].mean(1)) for k in range(len(CLASSES)) if (predicted == k).sum() >= 10
        )


def test_prodas_first_stage(model, data, trained, streets, tmp_path):
    data = data(stored_labels(trained, streets, tmp_path, "soft"))
    student, teacher = copy.deepcopy(model).double(), copy.deepcopy(model).double().requires_grad_(False)
    plain_sgd = Optimization("sgd", LR, head_scale=1, weight_decay=0)
    [(batch, _, logged)] = run(
        method := uda_seg.ProDA(model, prototype_momentum=0.9, optimization=plain_sgd), data, steps=1
    )
    target = batch.target

    images = torch.tensor(np.stack([data.target_pool.image(each) for each in data.target_pool.samples])).permute(
        0, 3, 1, 2
    )
    output = teacher.eval()(images.double())
    means = list(class_means(output.embedding, output.logits))
    prototypes = torch.stack(
        [torch.stack([m for c, m in means if c == k] or [0 * means[0][1]]).mean(0) for k in range(len(CLASSES))]
    )

    def nearness(features):
        return (-(features[:, None] - prototypes[None, :, :, None, None]).norm(dim=2)).softmax(1)

    output = teacher.train()(target.whole.double())
    embedding, logits = up(output.embedding, (24, 32)), up(output.logits, (24, 32))
    omega = nearness(in_view(embedding, target.theta))
    labels = (omega * in_view(target.soft_labels, target.theta)).argmax(1)
    p = up(student(target.images.double()).logits, (16, 16)).softmax(1)
    wanted, found = (
        in_view(omega, target.strong_theta, mode="nearest"),
        nearness(up(student(target.strong.double()).embedding, (16, 16))),
    )
    losses = {
        "target": 0.1 * ce(p.log(), labels),
        "reverse": 9.2103 * (1 - p.gather(1, labels[:, None])).mean(),
        "regulariser": -0.1 * p.log().mean(),
        "structure": 10 * (wanted * (wanted / found).log()).mean(1)[target.strong_valid[:, 2::4, 2::4]].mean(),
    }
    assert {key: logged[f"loss/{key}"] for key in losses} == pytest.approx(
        {k: v.item() for k, v in losses.items()}, rel=2e-3
    )
    (ce(up(student(batch.source.images.double()).logits), batch.source.labels) + sum(losses.values())).backward()
    pairs = list(zip(student.parameters(), method.model.parameters(), strict=True))
    gradient = torch.cat([before.grad.flatten() for before, _ in pairs])
    update = torch.cat([(before - after).flatten() for before, after in pairs])
    assert (update - LR * gradient).norm() < 2e-3 * LR * gradient.norm()
    moved = prototypes.clone()
    for k, mean in class_means(embedding, logits):
        moved[k] = 0.9 * moved[k] + 0.1 * mean
    assert (method.prototypes.vectors - moved).norm() < 0.05 * (moved - prototypes).norm()


def test_prototypes_of_unseen_classes_stay():
    prototypes, logits = (
        PrototypeDenoising(2, 3, momentum=0.5),
        torch.tensor([1.0, 0]).view(1, 2, 1, 1).expand(2, 2, 4, 4),
    )
    prototypes.vectors.fill_(1)
    prototypes.update(prototypes.summary(torch.full((2, 3, 4, 4), 5.0), logits))
    assert prototypes.vectors.tolist() == [[4] * 3, [1] * 3]


def test_distillation(model, data, trained, streets, tmp_path):
    mentor = copy.deepcopy(model).double().eval().requires_grad_(False)

    def plain(student, teacher, batch, draws):
        target, visible = batch.target, batch.target.strong_valid[:, 2::4, 2::4]
        labels = in_view(target.hard_labels[:, None], target.strong_theta, mode="nearest")[:, 0].masked_fill(
            ~visible, 255
        )
        logits, t = (
            up(student(target.strong.double()).logits, (16, 16)),
            up(mentor(target.strong.double()).logits, (16, 16)).softmax(1),
        )
        distillation = (t * (t.log() - logits.log_softmax(1))).mean(1)[visible].mean()
        return (
            ce(up(student(batch.source.images.double()).logits), batch.source.labels)
            + ce(logits, labels)
            + distillation
        )

    labels = stored_labels(trained, streets, tmp_path, "class_balanced")
    assert_trains_as(uda_seg.Distillation(model, mentor=trained, optimization=SGD), data(labels), plain)


def test_the_adversarial_warm_up_trains_both_networks_for_every_step(model, data):
    method = uda_seg.Adversarial(model, adversarial_weight=50, discriminator_lr=1e-3, optimization=SGD)
    critic = copy.deepcopy(method.discriminator).double()
    optimizer = torch.optim.Adam(critic.parameters(), 1e-3, betas=(0.9, 0.99))

    def plain(student, teacher, batch, draws):
        source, target = (up(student(each.images.double()).logits) for each in (batch.source, batch.target))
        loss = ce(source, batch.source.labels) + 50 * copy.deepcopy(critic)(target.softmax(1)).square().mean()
        optimizer.zero_grad()
        (
            critic(source.detach().softmax(1)).square().mean()
            + (critic(target.detach().softmax(1)) - 1).square().mean()
        ).backward()
        optimizer.param_groups[0]["lr"] = 1e-3 * (1 - batch.step / STEPS) ** 0.9
        optimizer.step()
        return loss

    assert_trains_as(method, data(), plain)
    assert method.trainer.fit_loop.epoch_loop.batch_progress.total.completed == STEPS


def refined(refiners, probabilities, features, steps):
    """The labels after the refiners have seen one batch so many times."""
    seen = Seen(None, features, torch.ones_like(probabilities[:, 0], dtype=torch.bool), probabilities)
    for _ in range(steps):
        result = probabilities
        for refiner in refiners:
            result = refiner(result, seen)
    return result.argmax(1)


def test_alignment_gives_a_rare_class_the_share_of_its_probability():
    rare = torch.linspace(0, 0.4, 256).view(1, 1, 16, 16)  # never the arg-max, but a fifth of the mass
    probabilities = torch.cat([1 - rare, rare, torch.zeros(1, 4, 16, 16)], dim=1)
    shares = {
        towards: refined([DistributionAlignment(CLASSES, towards)], probabilities, None, 60).float().mean().item()
        for towards in ("labels", "probabilities")
    }
    assert shares == pytest.approx({"labels": 0, "probabilities": 0.2}, abs=0.01)


@pytest.mark.parametrize(("width", "corrected"), [(2, False), (16, True)])
def test_the_prototype_vote_corrects_a_wide_class_and_leaves_a_thin_one_alone(width, corrected):
    stripes = torch.zeros(1, 64, 64).index_fill_(2, torch.arange(width), 1)
    features = F.max_pool2d(stripes, 16)[:, None] * torch.randn(96, 1, 1)
    believed = 0.05 + 0.9 * stripes
    believed[:, :16, :width], believed[:, 48:, 48 : 48 + width] = 0.3, 0.7  # a piece is missed, and one imagined
    refiners = [PrototypeVote("ab", 96, 20, "width"), DistributionAlignment("ab", "mixed", -23)]
    labels = refined(refiners, torch.stack([1 - believed, believed], dim=1), features, 30)
    wrong = (labels != (stripes if corrected else believed > 0.5)).float().mean()
    assert wrong < 0.05 if corrected else wrong == 0


def test_a_faint_class_gets_a_lower_minimum_from_its_running_confidence():
    rule, past = ConfidenceRule(0, 0.9, relax=0.5).double(), torch.zeros(2, 3, dtype=torch.float64)
    for _ in range(3):
        logits = torch.randn(2, 3, 20, 30).double() * torch.tensor([20, 1, 2]).view(3, 1, 1)
        (confidence, wanted), inside = logits.softmax(1).max(1), torch.rand(2, 20, 30) < 0.8
        members = [confidence[inside & (wanted == k)] for k in range(3)]
        past = 0.98 * past + torch.tensor([[len(each), each.sum()] for each in members]).T
        minima = ((0.9 + past[1] / past[0]) / 2).clamp(max=0.9)
        labels, weights = rule(logits.softmax(1), inside)
        assert torch.equal(labels.long(), wanted.masked_fill(confidence < minima[wanted], 255))
        assert torch.equal(weights > 0, labels != 255)
    assert minima[0] == 0.9 and minima[1] < minima[2] < 0.9


@pytest.mark.parametrize("power", [1, 2])
def test_the_vote_by_doubt_equals_its_equation(power):
    probabilities, features = (3 * torch.randn(2, 3, 8, 8)).softmax(1).double(), torch.randn(2, 5, 4, 4).double()
    seen = Seen(None, features, torch.ones(2, 8, 8, dtype=torch.bool), probabilities)
    found = PrototypeVote("abc", 5, weight=7, power=power).double()(probabilities, seen)

    shares, cells = (maps.permute(0, 2, 3, 1).flatten(0, 2) for maps in (F.avg_pool2d(probabilities, 2), features))
    members = shares**power
    directions = F.normalize(cells - members.sum(1) @ cells / members.sum())
    votes = -torch.cdist(directions, members.T @ directions / members.sum(0)[:, None]).square() / 2
    doubt = torch.stack([(each * (1 - each)).sum() / each.sum() for each in probabilities.unbind(1)])
    votes = doubt * (votes - (shares * doubt * votes).sum(1, True) / (shares * doubt).sum(1, True))
    wanted = probabilities * up(7 * votes.view(2, 4, 4, 3).permute(0, 3, 1, 2), (8, 8)).exp()
    torch.testing.assert_close(found, wanted / wanted.sum(1, True))


def test_the_vote_by_doubt_does_not_widen_a_line_that_the_teacher_is_sure_of():
    line = torch.zeros(1, 64, 64).index_fill_(2, torch.arange(4, 14), 1)  # wide enough to pass for a wide class
    features = F.max_pool2d(line, 16)[:, None] * torch.randn(96, 1, 1)
    probabilities = torch.stack([0.998 - 0.948 * line, 0.002 + 0.948 * line], dim=1)
    areas = {
        by: refined([PrototypeVote("ab", 96, by=by)], probabilities, features, 1).sum() for by in ("doubt", "width")
    }
    assert areas["doubt"] == line.sum() < 0.8 * areas["width"]


def test_colour_matching_gives_the_source_the_targets_means_and_contrast(data):
    batch = data("batch_size=4").stream().batch(0)
    source, target = batch.source.images.float(), batch.target._replace(images=batch.target.images // 4 + 90)
    matched = ColourMatching(1)(source, target, Draws(0, 0, range(4), source.device))
    found, wanted = (torch.stack(torch.std_mean(each, (2, 3))).mean(1) for each in (matched, target.images.float()))
    torch.testing.assert_close(found, wanted)
    half = ColourMatching(0.5)(source, target, Draws(0, 0, range(4), source.device))
    assert {(torch.equal(a, b), torch.equal(a, c)) for a, b, c in zip(half, source, matched, strict=True)} == {
        (True, False),
        (False, True),
    }


@pytest.mark.parametrize(("dimension", "length"), [(8, 1), (256, 1), (256, 100)])
def test_the_normalised_prior_loss_is_a_cosine_whatever_the_dimension_and_length(dimension, length):
    table, labels = length * torch.randn(4, 7), torch.randint(4, (2, 5, 6)).to(torch.uint8)
    loss = PriorLoss(table, dimension, dimension=dimension)
    nn.init.dirac_(loss.visual.weight), nn.init.zeros_(loss.visual.bias)
    centred = F.normalize(table.double() - table.double().mean(0))
    torch.testing.assert_close(loss.class_vectors() @ loss.class_vectors().T, (centred @ centred.T).float())

    own, other = (loss.class_vectors()[each.long()].permute(0, 3, 1, 2) for each in (labels, (labels + 1) % 4))
    cosines = (centred[labels.long()] * centred[(labels.long() + 1) % 4]).sum(-1)
    for features, wanted, explained in [
        (5 * own, 0, 1),
        (other, 2 - 2 * cosines.mean(), cosines.clamp(min=0).square().mean()),
    ]:
        seen = Pass(
            "source", slice(0, 2), features, Output(features, features, features), False, Supervision(labels, labels)
        )
        assert (loss(seen).item(), loss.statistics()["explained"]) == pytest.approx(
            (float(wanted), float(explained)), abs=1e-5
        )


def test_a_learned_projection_cannot_merge_two_classes():
    loss = PriorLoss(torch.eye(4), 3, dimension=4, projection="learned")
    start, optimizer = F.pdist(loss.class_vectors())[0].item(), torch.optim.Adam([loss.stretch], 1)
    for _ in range(50):
        optimizer.zero_grad()
        (distance := F.pdist(loss.class_vectors())[0]).backward()
        optimizer.step()
    assert start / 4 < distance < 0.95 * start


@pytest.mark.parametrize("balance", [0, 0.5])
def test_the_student(model, data, trained, streets, tmp_path, balance):
    def plain(student, teacher, batch, draws):
        logits = up(student(torch.cat([batch.source.images, batch.target.images]).double()).logits)
        labels = torch.cat([batch.source.labels, batch.target.hard_labels])
        shares = torch.stack([(labels == index).sum() for index in range(6)]).double() / (labels != 255).sum()
        dice = plain_dice(logits, labels, (labels != 255) / (labels != 255).double().mean())
        return ce(logits, labels, weight=(shares + 0.001) ** -balance) + dice

    labels = stored_labels(trained, streets, tmp_path, "class_balanced")
    assert_trains_as(uda_seg.Student(model, balance=balance, dice=1, optimization=SGD), data(labels), plain)


def test_a_balanced_student_sees_a_rare_class_of_the_target_in_a_quarter_of_its_crops(model, data, tmp_path):
    store, labels = PseudoLabels(tmp_path, "hard", model.classes), np.zeros((96, 128), np.uint8)
    samples = data().target_pool.samples
    for sample in samples:
        labels[40:42, 60:62] = sample == samples[3]
        store.write_hard(0, sample, labels)
    store.finish()

    def share(balance):
        module = data(f"pseudo_labels={tmp_path}", "crop=[16,16]", "batch_size=400")
        crops = module.stream(uda_seg.Student(model, balance=balance).needs).batch(0).target
        shows = (crops.hard_labels == 1).flatten(1).any(1)
        assert (crops.ids[shows, 1] == 3).all()
        return shows.float().mean()

    assert share(0) < 0.02 and 0.2 < share(0.5) < 0.3


def test_a_mirrored_teacher_labels_the_mirror_image_alike(model, data):
    target = data("method=dacs", "target.margins=[0.5,0,0,0]").stream().batch(0).target
    plain, mirrored = (
        uda_seg.DACS(model.eval(), teacher=MeanTeacher(mirror=True)).pseudo_labels(target._replace(images=images))
        for images in (target.images, target.images.flip(3))
    )
    assert torch.equal(plain.labels, mirrored.labels.flip(2))
    assert torch.equal(plain.labels == 255, ~target.trusted) and not target.trusted.all()


def test_self_training_waits_for_its_start(model, data):
    logged = [metrics for _, _, metrics in run(uda_seg.DACS(model, teacher=MeanTeacher(start=0.5)), data())]
    assert ["loss/mixed" in each for each in logged] == [False, True, True]


def test_gradients_are_clipped(model, data):
    before = nn.utils.parameters_to_vector(value.contiguous() for value in model.parameters())
    run(
        uda_seg.SourceOnly(model, optimization=Optimization("sgd", 1.0, 1.0, weight_decay=0), clip=0.01),
        data(),
        steps=1,
    )
    after = nn.utils.parameters_to_vector(value.contiguous() for value in model.parameters())
    assert (after - before).norm().item() == pytest.approx(0.01, rel=1e-2)


def test_the_papers_learning_rates():
    optimization = config_of("experiment=fda_gta").optimizer
    model = uda_seg.build_model(
        "deeplabv2_r101", CLASSES, pretrained=False, backbone={"kind": "dilated_resnet", "blocks": [1] * 4}
    )
    method = uda_seg.FDA(model, optimization=optimization)
    method.trainer = Trainer(max_steps=10)
    rates = {
        p: group["lr"] for group in method.configure_optimizers()["optimizer"].param_groups for p in group["params"]
    }
    block = model.backbone.layer3[0]
    found = [rates[each.weight] for each in (model.backbone.conv1, block.conv2, block.downsample[0], model.head)]
    assert found == pytest.approx([2.5e-4, 7.5e-4, 1e-3, 2.5e-3])
    assert block.bn1.weight not in rates
    assert optimization.factor(100_099, 100_100) == pytest.approx(0.37, abs=0.005)
    assert Optimization(warmup=100, power=1).factor(50, 1000) == pytest.approx(0.5 * 0.95, rel=1e-5)
    assert Optimization(power=0, drop_every=10).factor(25, 100) == pytest.approx(0.01)


def test_layers_learn_less_towards_the_input():
    model = uda_seg.build_model("dinov2_s", CLASSES, pretrained=False, frozen=0.5)
    optimizer = Optimization(lr=1.0, layer_decay=0.5).build(model.named_parameters(), model.backbone)
    rates = {p: group["peak_lr"] for group in optimizer.param_groups for p in group["params"]}
    found = [rates.get(block.attn.qkv.weight) for block in model.backbone.net.blocks]
    assert found == [None] * 6 + [0.5**depth for depth in range(5, -1, -1)]
