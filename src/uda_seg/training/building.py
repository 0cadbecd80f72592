"""Building the data and the method that a checked config describes."""

import torch
from torch import Tensor

from uda_seg import distributed
from uda_seg.config.compose import Config
from uda_seg.config.objects import build, target_of
from uda_seg.data.cache import Cache
from uda_seg.data.datamodule import AdaptationDataModule
from uda_seg.data.domain import Domain
from uda_seg.data.views import Augmentation
from uda_seg.errors import UserError, parameters_of
from uda_seg.methods.base import Method
from uda_seg.methods.optimization import Optimization
from uda_seg.methods.prior_loss import PriorLoss
from uda_seg.methods.teacher import MeanTeacher
from uda_seg.models.segmenter import Segmenter
from uda_seg.ops.photometric import Distortion
from uda_seg.store import checkpoint
from uda_seg.store.framing import Framing


def unsized(section: Config) -> Domain:
    """A domain to list and read at its native size, whose working size may still be `auto`."""
    native: Config = section | {"size": None}
    return Domain(**native)


def build_data(config: Config) -> AdaptationDataModule:
    return AdaptationDataModule(
        Domain(**config["source"]),
        Domain(**config["target"]),
        augment=build("augment", config["augment"], Augmentation),
        sampling=build("sampling", config["sampling"]) if config["sampling"] else None,
        cache=Cache(**config["cache"]),
        **{key: config[key] for key in ("crop", "batch_size", "classes", "seed", "pseudo_labels", "workers")},
    )


def build_prior_table(config: Config, classes: tuple[str, ...]) -> Tensor:
    table = torch.as_tensor(
        distributed.on_rank_zero(lambda: torch.as_tensor(build("prior", config["prior"], classes=classes)).numpy())
    )
    if len(table) != len(classes):
        raise UserError(
            f"{config['prior']['_target_']} gave {len(table)} vectors for {len(classes)} classes. Give one each."
        )
    return table


def build_method(config: Config, data: AdaptationDataModule, resumed: Config | None = None) -> Method:
    """With the checkpoint that is `resumed`, neither the initial weights nor the word vectors are needed."""
    table = None
    if config["prior"]:
        table = resumed["state_dict"]["losses.prior.table"] if resumed else build_prior_table(config, data.classes)
    torch.manual_seed(config["seed"])
    model = _build_model(config, data.classes, resumed)
    section, offered = config["method"], {"classes": data.classes, "channels": model.backbone.channels[-1]}
    losses = {name: build(f"method.losses.{name}", loss, **offered) for name, loss in section["losses"].items()}
    prior = None if table is None else build("prior", config["prior"], PriorLoss, table=table, **offered)
    kind = target_of("method", section)
    if prior is None and "prior" in parameters_of(kind):
        raise UserError("DAP without a prior is DACS. Pass method=dacs, or choose a prior.")
    distortion = config["augment"]["distortion"]
    method: Method = build(
        "method",
        section,
        model=model,
        beta=build("beta", config["beta"]),
        prior=prior,
        losses=losses | ({"prior": prior} if prior else {}),
        teacher=section["teacher"] and MeanTeacher(**section["teacher"]),
        distortion=section["distortion"] and Distortion(**section["distortion"]),
        source_distortion=distortion and Distortion(**distortion),
        optimization=Optimization(**config["optimizer"]),
        framing=Framing.of(data, **config["test"]),
        accumulate=config["trainer"]["accumulate_grad_batches"],
        clip=config["trainer"]["gradient_clip_val"],
    )
    return method


def _build_model(config: Config, classes: tuple[str, ...], resumed: Config | None) -> Segmenter:
    start = resumed or (config["init"] and checkpoint.read(config["init"]))
    if not start:
        return Segmenter(classes, **config["model"])
    scaling = {key: start[checkpoint.KEY]["model"][key] for key in ("mean", "std")}
    model = Segmenter(classes, **config["model"] | scaling | {"pretrained": False})
    checkpoint.load_weights(model, start)
    return model
