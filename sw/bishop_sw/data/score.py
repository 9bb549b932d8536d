"""A model's answers against the data's labels, with a word where the labels look out of order."""

import logging
from collections import Counter

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data.classes import HOW_TO_SET, listing
from bishop_sw.data.dataset import Dataset
from bishop_sw.data.samples import UNLABELLED, Labels

log = logging.getLogger(__name__)


class Score:
    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._pairs: Counter[tuple[int, int]] = Counter()

    def add(self, labels: Labels, logits: np.ndarray) -> None:
        """Of one batch, whose labels must all be among the model's classes."""
        require_classes(int(labels.max()) + 1, logits.shape[1])
        self.note(labels, logits)

    def note(self, labels: Labels, logits: np.ndarray) -> None:
        """The same for labels that are only shown, and may be missing."""
        pairs = zip(labels.tolist(), logits.argmax(1).tolist(), strict=True)
        self._pairs.update(pair for pair in pairs if pair[0] != UNLABELLED)
        if self._pairs:
            self._dataset.check_classes(logits.shape[1])

    @property
    def right(self) -> int:
        return sum(count for (label, answer), count in self._pairs.items() if label == answer)

    def check_order(self) -> None:
        """Warns if another order of the labels would lift the accuracy by more than luck."""
        total, right = self._pairs.total(), self.right
        outputs, lifted = self._best_order()
        moved = {label: answer for label, answer in sorted(outputs.items()) if label != answer}
        sizes = Counter(label for label, _ in self._pairs.elements())
        # Fitting an order makes one sample of each moved class right for nothing, and a model that
        # always gives one answer gets the largest class.
        gain, luck = lifted - len(moved) - right, max(1.5 * total**0.5, 0.1 * total)
        if gain > luck and lifted > max(sizes.values()):
            names = dict(enumerate(self._dataset.given_class_names))
            pairs = [f"{names.get(label, label)} as output {to}" for label, to in moved.items()]
            log.warning(
                "The accuracy is %.1f%%, and would be %.1f%% with the labels in another order: "
                "%s. %s",
                100 * right / total, 100 * lifted / total, listing(pairs), HOW_TO_SET,
            )  # fmt: skip

    def _best_order(self) -> tuple[dict[int, int], int]:
        """An output of its own for each label, chosen greedily, and the samples then right."""
        outputs: dict[int, int] = {}
        taken, right = set(), 0
        for (label, answer), count in self._pairs.most_common():
            if label not in outputs and answer not in taken:
                outputs[label], right = answer, right + count
                taken.add(answer)
        return outputs, right


def require_labels(dataset: Dataset) -> None:
    if not dataset.labelled:
        raise InputError(
            "The data has no labels, or not for every sample. Give class folders, a labels.csv "
            "that lists every file, or an .npz with `x` and `y`."
        )


def require_classes(in_data: int, in_model: int) -> None:
    if in_data > in_model:
        shifted = " If they count from 1, renumber them from 0."
        raise InputError(
            f"The data has labels up to {in_data - 1}, and the model has {in_model} classes. "
            "Give the data that it was made for, or train it with more classes."
            + shifted
            * (in_data == in_model + 1)
        )
