"""Reading every file of a run's data, to list all that is wrong at once."""

import html
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tabulate import tabulate

from uda_seg.data.checks import faults_of, leaks, shared_images
from uda_seg.data.domain import Domain
from uda_seg.data.formats.images import working_size
from uda_seg.data.listing import Listing, counted
from uda_seg.data.notes import notes_on
from uda_seg.data.survey import Survey
from uda_seg.errors import UserError, abridge

COLUMNS = ("", "images", "excluded", "sizes (W×H)", "working size")
MOST_FAULTS_SHOWN = 10


@dataclass(repr=False)
class Findings:
    """`faults` stop a run, and `notes` say how the files were understood."""

    classes: Sequence[str]
    surveys: dict[str, Survey]
    faults: list[str]
    notes: list[str]

    def rows(self) -> list[tuple[str, int, int, str, str]]:
        """One for each part that has images, under `COLUMNS`."""
        rows = []
        for role, survey in self.surveys.items():
            if common := [size for size, _ in survey.sizes.most_common()]:
                sizes = abridge([f"{width}×{height}" for height, width in common], 3)
                height, width = working_size(common[0], survey.domain.size)
                excluded = sum(listing.excluded for listing in survey.listings)
                rows.append((role, len(survey.readings), excluded, sizes, f"{width}×{height}"))
        return rows

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {role}" for role, count, *_ in self.rows()) or "no"
        return f"<Findings: {counts} images; {len(self.classes)} classes; {counted(len(self.faults), 'fault')}>"

    def _repr_html_(self) -> str:
        lines = [f"Classes: {abridge(self.classes, 20) or 'not named'}", *self.notes]
        lines += [f"{counted(len(self.faults), 'fault')}:" if self.faults else "No faults."]
        lines += abridge(self.faults, MOST_FAULTS_SHOWN, "\n").splitlines()
        table = tabulate(self.rows(), COLUMNS, "html")
        return f"{table}<p>{'<br>'.join(map(html.escape, lines))}</p>"


def check_data(
    source: Domain,
    target: Domain,
    classes: Sequence[str] | None = None,
    labelled: Domain | None = None,
    *,
    trains_on_target: bool = True,
) -> Findings:
    """Decodes every image and label that training and scoring would read."""
    target, faults = target.with_labels_like(source), []
    try:
        classes = source.classes(classes)
    except UserError as error:
        classes, faults = (), [str(error)]

    def survey(role: str, domain: Domain, list_files: Callable[[], list[Listing]]) -> Survey:
        listings, mapper = [], None
        try:
            listings = list_files()
            mapper = domain.mapper(classes) if classes and role != "target" else None
        except UserError as error:
            faults.append(str(error))
        return Survey(role, domain, listings, mapper)

    parts = [survey("source", source, source.list_labelled)]
    if labelled:
        target = target.without_labels_of(labelled)
        labelled = labelled.with_pixels_like(target)
        parts.append(survey("labelled", labelled, partial(labelled.list_labelled, "labelled")))
    parts += [
        survey("target", target, target.list_unlabelled if trains_on_target else list),
        survey("validation", target, target.list_validation),
    ]
    surveys = {part.role: part for part in parts}

    faults += [fault for part in parts for fault in faults_of(part)]
    faults += leaks(surveys["source"], surveys["validation"])
    notes = [note for part in parts for note in notes_on(part.role, part.domain, part.listings)]
    if both := [trained.where for trained, _ in shared_images(surveys["target"], surveys["validation"])]:
        notes.append(
            f"Training and validation share {counted(len(both), 'image')}: {abridge(both, 3)}. "
            "Training never reads their labels, but their score is not that of unseen images."
        )
    return Findings(classes, surveys, list(dict.fromkeys(faults)), notes)
