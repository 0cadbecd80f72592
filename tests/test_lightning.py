"""Methods in a plain Trainer, as any other LightningModule."""

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, TensorDataset

import uda_seg
from uda_seg.data.synthetic import CLASSES

from .helpers import saved, street_images


def trainer(**options):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "limit_val_batches": 0}
    return lightning.Trainer(accelerator="cpu", max_steps=2, enable_model_summary=False, **quiet | options)


def data_of(streets):
    source = uda_seg.Domain(images=streets / "sim/rgb", labels=streets / "sim/masks")
    target = uda_seg.Domain(
        images=streets / "real/rgb", val_images=streets / "real/val", val_labels=streets / "real/val_masks"
    )
    return uda_seg.AdaptationDataModule(source, target, classes=CLASSES, crop=48, batch_size=2)


def test_forward_predict_validate_and_test(trained, streets):
    method, data, images = uda_seg.DAP.load_from_checkpoint(trained).eval(), data_of(streets), street_images(streets)
    wanted = uda_seg.load(trained, "cpu").predict(images)
    assert (method(images.float()).argmax(1) == wanted).float().mean() > 0.999
    predicted = torch.cat(trainer().predict(method, DataLoader(TensorDataset(images), batch_size=2)))
    assert (predicted == wanted).float().mean() > 0.999
    miou = uda_seg.score(uda_seg.load(trained, "cpu"), data.validation)["miou"]
    [validated] = trainer(limit_val_batches=None).validate(method, data, verbose=False)
    [tested] = trainer().test(method, data.val_dataloader(), verbose=False)
    assert validated["score/target_miou"] == tested["score/target_miou"] == pytest.approx(miou, abs=0.05)


def test_a_method_loads_from_its_checkpoint_with_all_its_parts(streets):
    model = uda_seg.build_model("tiny", CLASSES, frozen=0.3)
    parts = {
        "teacher": uda_seg.MeanTeacher(0.5, mirror=True),
        "refiners": [uda_seg.PrototypeVote(CLASSES, model.backbone.channels[-1], weight=3)],
        "optimization": uda_seg.Optimization("sgd", 0.1),
    }
    (first := trainer()).fit(
        method := uda_seg.DAP(model, torch.randn(6, 5), beta=0.02, paste="smallest", **parts), data_of(streets)
    )
    first.save_checkpoint("dap.ckpt")
    loaded = uda_seg.DAP.load_from_checkpoint("dap.ckpt", dice=2)
    torch.testing.assert_close(loaded.state_dict(), method.state_dict(), rtol=0, atol=0)
    assert method.hparams["paste"] == loaded.paste == "smallest" and loaded.dice == 2
    assert (loaded.style, loaded.optimization) == (method.style, method.optimization)
    assert loaded.teacher.mirror and loaded.refiners["prototypevote"].weight == 3
    assert [each.requires_grad for each in loaded.parameters()] == [each.requires_grad for each in method.parameters()]


def test_a_checkpoint_cannot_name_any_callable(trained):
    content = saved(trained)
    content["hyper_parameters"]["teacher"] = {"_target_": "pathlib:Path"}
    torch.save(content, "odd.ckpt")
    with pytest.raises(uda_seg.UserError, match="Pass teacher="):
        uda_seg.DAP.load_from_checkpoint("odd.ckpt")


def test_seed_everything_decides_the_stream(streets, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    crops = []
    for seed in (1, 2, 1):
        lightning.seed_everything(seed, verbose=False)
        crops.append(data_of(streets).stream().batch(0).source.images)
    assert torch.equal(crops[0], crops[2]) and not torch.equal(crops[0], crops[1])


def test_hooks_loggers_and_callbacks_see_the_training(streets):
    class Hooks(lightning.Callback):
        def __init__(self):
            self.calls = []

        def on_before_backward(self, trainer, method, loss):
            self.calls.append("before")

        def on_after_backward(self, trainer, method):
            self.calls.append(method.model.head.classify.weight.grad is not None)

    best = ModelCheckpoint("best", monitor="score/target_miou", mode="max")
    callbacks = [hooks := Hooks(), rates := LearningRateMonitor("step"), best]
    options = {"limit_val_batches": None, "val_check_interval": 2, "enable_checkpointing": True, "log_every_n_steps": 1}
    method = uda_seg.DACS(uda_seg.build_model("tiny", CLASSES), optimization=uda_seg.Optimization(lr=0.01, power=1))
    trainer(callbacks=callbacks, logger=(logger := CSVLogger(".")), **options).fit(method, data_of(streets))
    assert hooks.calls == ["before", True] * 4
    assert next(iter(rates.lrs.values())) == pytest.approx([0.01, 0.005])
    assert {"loss/mixed", "score/target_miou"} <= set(logger.experiment.metrics_keys)
    assert uda_seg.load(best.best_model_path, "cpu").classes == CLASSES


def test_a_users_own_loaders_train_and_save(streets):
    images = street_images(streets)[:4]
    source = DataLoader(TensorDataset(images, torch.randint(6, (4, *images.shape[2:]))), batch_size=2)
    method = uda_seg.DACS(uda_seg.build_model("tiny", CLASSES))
    (own := trainer(log_every_n_steps=1)).fit(method, {"source": source, "target": DataLoader(images, batch_size=2)})
    own.save_checkpoint("own.ckpt")
    assert own.callback_metrics["loss/mixed"] > 0
    assert (uda_seg.load("own.ckpt", "cpu").predict(images) == method.eval()(images).argmax(1)).float().mean() > 0.99
