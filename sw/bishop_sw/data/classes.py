"""From the data's names for its classes to the model's labels, and what is assumed on the way."""

import difflib
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain, count, islice

import numpy as np

from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import UNLABELLED, Labelling, Labels, Samples

log = logging.getLogger(__name__)

HOW_TO_SET = (
    "To set the order, name the model's classes as the data does, output by output: "
    "`bishop import MODEL --class-names NAME ... -o NEW`, or class_names in its Preprocessing."
)
NUMBER = re.compile(r"[0-9]{1,5}(\.0+)?")
_LISTED, _COMPARED = 12, 1000


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _bare(name: str) -> str:
    return str(_number(name)) if NUMBER.fullmatch(name) else re.sub(r"[\W_]+", "", _folded(name))


def _unnumbered(name: str) -> str:
    """Folders are often numbered to keep their order, as in `007.Sneaker`."""
    return _bare(re.sub(r"^[0-9]+[-_. ]+(?=[^\W\d])", "", name))


_SPELLINGS: tuple[Callable[[str], str], ...] = (str, _folded, _bare, _unnumbered)
"""From the strictest on, since `A` and `a` may be two classes."""


def match_names(names: Iterable[str], known: Sequence[str]) -> dict[str, int]:
    """The label of each name that is one of `known`, whatever its case and punctuation."""
    found: dict[str, int] = {}
    names = set(names)
    for spell in _SPELLINGS:
        keys = {name: spell(name) for name in names - found.keys()}
        theirs = Counter(map(spell, known if keys else ()))
        labels = {spell(name): label for label, name in enumerate(known if keys else ())}
        # Punctuation may be all that tells two classes apart, as it does C and C++.
        ours = Counter(map(spell, names)) if spell in (_bare, _unnumbered) else Counter()
        for name, key in keys.items():
            if key and ours[key] <= 1 and (theirs[key] == 1 or (spell is str and theirs[key])):
                found[name] = labels[key]
    return found


def by_name(
    origin: object, names: Sequence[str], rule: Preprocessing | None, others: Iterable[str] = ()
) -> Labelling:
    """From each sample's class, or "" if it has none. `others` are the classes of other splits."""
    found, known = sorted({*names, *others} - {"", "-1"}), rule.class_names if rule else ()
    labels = match_names(found, known)
    numbered = all(map(NUMBER.fullmatch, found))
    if len(labels) < len(found) and numbered:
        labels, known = {name: _number(name) for name in found}, ()
        if found != sorted(found, key=_number):
            log.warning(
                "%s: each class's number is its label. SpikingJelly and torchvision sort 10 before "
                "2; for a model trained so, import it with --class-names %s.",
                origin, listing(found, " "),
            )  # fmt: skip
    elif len(labels) < len(found):
        labels, known = {name: label for label, name in enumerate(found)}, tuple(found)
        return Labelling(_labels(names, labels), known, order_guessed=True)
    return Labelling(_labels(names, labels), known)


def by_text(
    origin: object, names: Sequence[str], order: tuple[str, ...], rule: Preprocessing | None
) -> Labelling:
    """The same where the data may also list its classes in an `order`."""
    labels = match_names(names, order)
    if order and labels.keys() >= set(names) - {""}:
        return Labelling(_labels(names, labels), order)
    return by_name(origin, names, rule)


def by_place(labels: Labels, names: tuple[str, ...]) -> Labelling:
    """Labels that end one past the list of names, and have no 0, count from 1."""
    from_one = bool(names) and len(labels) and labels.max() == len(names) and 0 not in labels
    return Labelling(labels, ("0", *names) if from_one else names)


def _number(name: str) -> int:
    return int(float(name))


def _labels(names: Sequence[str], labels: dict[str, int]) -> Labels:
    return np.array([labels.get(name, UNLABELLED) for name in names], np.int64)


def align(origin: object, samples: Samples, known: tuple[str, ...], learning: bool) -> None:
    """Gives `samples` the labels that the model has for their classes.

    A model that is `learning` gets a new head for other classes, so its own labels do not count.
    """
    names = samples.class_names
    if not (known and names) or names == known:
        return
    labels = match_names(names, known)
    unknown = [name for name in names if name not in labels]
    free = sorted(set(range(len(known))) - set(labels.values()))
    if not unknown:
        samples.renumber([labels[name] for name in names], known)
        samples.order_guessed = False
        return
    by_number = match_names(map(str, range(len(names))), known)
    if not labels and len(by_number) == len(names) == len(known):
        # The model knows its classes only by number, as one from SpikingJelly knows gestures.
        labels = {name: by_number[str(number)] for number, name in enumerate(names)}
    elif len(unknown) <= len(labels) and not learning:
        labels |= _likeliest(unknown, {known[label]: label for label in free}, len(known))
    else:
        labels, unknown = {name: label for label, name in enumerate(names)}, [*unknown, *labels]
    close = difflib.get_close_matches(unknown[0], [known[label] for label in free[:_COMPARED]], n=1)
    log.warning(
        "%s: the model has no class %r%s. Assumed these labels: %s. %s",
        origin, unknown[0], f" (it has {close[0]!r})" if close else "",
        listing([f"{name} = {labels[name]}" for name in unknown]), HOW_TO_SET,
    )  # fmt: skip
    ordered = dict(enumerate(known)) | {label: name for name, label in labels.items()}
    places = [labels[name] for name in names]
    samples.renumber(places, tuple(ordered[label] for label in range(max(places) + 1)))


def _likeliest(names: Sequence[str], free: dict[str, int], outputs: int) -> dict[str, int]:
    """A `free` label for each name: one of a like name, else the next, else one past `outputs`."""
    labels = {}
    for name in names[:_LISTED]:
        for close in difflib.get_close_matches(name, islice(free, _COMPARED), n=1):
            labels[name] = free.pop(close)
    rest = (name for name in names if name not in labels)
    return labels | dict(zip(rest, chain(free.values(), count(outputs)), strict=False))


def listing(items: Sequence[str], mark: str = ", ") -> str:
    return mark.join([*items[:_LISTED], "..."] if len(items) > _LISTED else items)
