"""Arrays, a torch Dataset or DataLoader, or any other Python collection of samples."""

import io
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Sized
from functools import cached_property, lru_cache
from itertools import islice, repeat
from typing import Any

import numpy as np
from PIL.Image import Image, fromarray

from bishop_hw.errors import InputError
from bishop_sw.data import name_lists
from bishop_sw.data.classes import by_place, by_text, listing
from bishop_sw.data.events.tables import FIELDS, field_of, holds_events, recording_of_rows
from bishop_sw.data.images import as_picture, own_shape
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import UNLABELLED, Sample, Samples, as_labels
from bishop_sw.data.storage import progress, spool
from bishop_sw.data.tensors import EXACT, ArraySamples, Decoder, expect_numbers, find_layout

_MOST_WRAPPERS = 8
_INPUTS = ("x", "image", "images", "img", "pixel_values", "frames", "events", "features", "data")
_LABELS = ("y", "label", "labels", "target", "targets", "fine_label")


def as_array(value: Any) -> np.ndarray:
    if hasattr(value, "detach"):  # a tensor, told without importing torch
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() else value
        return value.numpy()
    return np.asarray(value)


def open_object(source: Any, rule: Preprocessing | None, limit: int | None) -> Samples:
    if _is_pair(source):
        return _labelled(source[0], source[1], (), rule)
    if _event_columns(source):
        return ItemSamples([source], rule, limit)
    if isinstance(source, Mapping) and 0 not in source:  # named arrays, as `np.load` gives them
        x, y = _input_and_label(source)
        if x is None:
            keys = listing(list(map(str, source))) or "none"
            raise InputError(
                f"The {type(source).__name__} has no inputs `x` (its keys are {keys}). Give one "
                "of its entries, or the inputs as `x` and the labels as `y`."
            )
        if y is None:
            return open_object(x, rule, limit)
        return _labelled(x, y, _names_among(source, len(y)), rule)
    if _is_array(source):
        x = as_array(source)
        if holds_events(x, rule):
            return ItemSamples([x], rule, limit)
        return ArraySamples("x", x, None, rule)
    if not (hasattr(source, "__getitem__") or hasattr(source, "__iter__")):
        raise InputError(f"Data cannot be a {type(source).__name__}. Give a path or a Dataset.")
    return ItemSamples(source, rule, limit)


def _labelled(x: Any, y: Any, names: tuple[str, ...], rule: Preprocessing | None) -> Samples:
    x, y = as_array(x), as_array(y)
    if y.dtype.kind in "SUO":
        return ArraySamples("x", x, by_text("y", name_lists.by_label(y.flat), names, rule), rule)
    return ArraySamples("x", x, by_place(as_labels(y, "y"), names), rule)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "detach")


def _is_pair(source: Any) -> bool:
    pair = isinstance(source, tuple) and len(source) == 2 and _is_array(source[0])
    return pair and (_is_array(source[1]) or isinstance(source[1], list | tuple | range))


def _is_a(source: object, name: str) -> bool:
    """Told without importing torch."""
    return any(base.__name__ == name for base in type(source).__mro__)


def _is_indexed(source: object) -> bool:
    indexed = hasattr(source, "__len__") and hasattr(source, "__getitem__")
    return indexed and not _is_a(source, "IterableDataset")


def _event_columns(item: Any) -> dict[str, Any] | None:
    """Of a dictionary or a data frame that is one recording."""
    keys = {field_of(str(key)): key for key in item.keys()} if hasattr(item, "items") else {}  # noqa: SIM118
    return {field: item[keys[field]] for field in FIELDS} if keys.keys() >= set(FIELDS) else None


def _unpack(item: Any, name: str) -> tuple[Image | np.ndarray, int | str]:
    """The input and the label of `x`, `(x, y, ...)` or a dictionary."""
    item, label = _input_and_label(item)
    if columns := _event_columns(item):
        vectors = list(map(as_array, columns.values()))
        if len({each.shape for each in vectors}) > 1:
            raise InputError(f"{name} has columns of several lengths. Give each event all four.")
        item = np.rec.fromarrays(
            vectors, [(f, v.dtype) for f, v in zip(FIELDS, vectors, strict=True)]
        )
    if not isinstance(item, Image):
        item = as_array(item)
        if not item.dtype.names:
            expect_numbers(item.dtype, name)
    if isinstance(label, str | bytes):
        return item, name_lists.as_name(label)
    label = UNLABELLED if label is None else as_labels(as_array(label).reshape(1, -1), name)[0]
    return item, int(label)


def _input_and_label(item: Any) -> tuple[Any, Any]:
    if isinstance(item, tuple | list):
        x, y = [*item, None, None][:2]
        return x, y
    if isinstance(item, Mapping) and not _event_columns(item):
        x, y = (next((item[k] for k in keys if k in item), None) for keys in (_INPUTS, _LABELS))
        return x, y
    return item, None


def _items(source: Any) -> Any:
    """What a DataLoader would yield, one sample at a time; anything else as it is."""
    if not _is_a(source, "DataLoader"):
        return source
    plain = getattr(source.collate_fn, "__name__", "") in ("default_collate", "default_convert")
    sampler: Any = getattr(source.batch_sampler, "sampler", None)
    whole = type(sampler).__name__ in ("SequentialSampler", "RandomSampler")
    if plain and whole and len(sampler) == len(source.dataset):
        return source.dataset  # so that samples are read when they are needed
    return iter(source) if source.batch_sampler is None else _unbatched(source)


def _unbatched(loader: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    for x, y in map(_input_and_label, loader):
        if not isinstance(x, Sized) or (isinstance(y, Sized) and len(x) != len(y)):
            raise InputError(
                "The DataLoader's batches do not have their samples along the first axis. "
                "Collate them batch first, or give its dataset."
            )
        yield from zip(x, repeat(None) if y is None else y, strict=False)  # type: ignore[call-overload]


def _names_of(source: Any, depth: int = 0) -> tuple[str, ...]:
    """As torchvision, tonic and Hugging Face list them, also behind a Subset or a loader."""
    if source is None or depth > _MOST_WRAPPERS:
        return ()
    features = getattr(source, "features", None)
    column = _input_and_label(features)[1] if isinstance(features, Mapping) else None
    if names := getattr(column, "names", None):
        return name_lists.by_label(names)
    keys = name_lists.SURE_KEYS + name_lists.LIKELY_KEYS
    held = {key: getattr(source, key, getattr(source, key.upper(), None)) for key in keys}
    if names := _names_among(held, len(source) if _is_indexed(source) else None):
        return names
    inner = getattr(source, "dataset", None)
    parts = source.datasets if _is_a(source, "ConcatDataset") else [inner]
    lists = {_names_of(part, depth + 1) for part in parts} - {()}
    if len(lists) > 1:
        raise InputError(
            f"The parts of the {type(source).__name__} have different classes, so their labels "
            "disagree. Give them one at a time."
        )
    return next(iter(lists), ())


def _names_among(held: Mapping[str, Any], samples: int | None) -> tuple[str, ...]:
    for key in name_lists.SURE_KEYS + name_lists.LIKELY_KEYS:
        value = held.get(key)
        if not (isinstance(value, Collection) and getattr(value, "ndim", 1) == 1 and len(value)):
            continue
        if key in name_lists.SURE_KEYS:
            return name_lists.by_label(value)
        listed = not isinstance(value, str) and name_lists.is_text(value)
        names = name_lists.by_label(value) if listed else ()
        if name_lists.could_name_classes(names, samples):
            return names
    return ()


class ItemSamples(Samples):
    """Items are fetched when they are needed, so a random transform draws anew each epoch."""

    def __init__(self, source: Any, rule: Preprocessing | None, limit: int | None) -> None:
        self._title, self._rule = type(source).__name__, rule
        self.class_names, source = _names_of(source), _items(source)
        if not _is_indexed(source):
            source = _Replay(islice(source, limit), self._title)
        self._source = source
        self._item = lru_cache(1)(lambda index: _unpack(source[index], self.name(index)))
        self._numbers: dict[int | str, int] = {}
        """The label that the model has for each of the data's own."""
        if len(self) and isinstance(self._item(0)[1], str):
            names = sorted({str(self._item(index)[1]) for index in self._scan()})
            labels, self.class_names, self.order_guessed = by_text(
                self._title, names, self.class_names, rule
            )
            self._numbers = dict(zip(names, labels.tolist(), strict=True))

    def __len__(self) -> int:
        return len(self._source)

    def _scan(self) -> Iterable[int]:
        return progress(f"Reading the labels of {self._title}", range(len(self)))

    def class_count(self) -> int:
        return len(self.class_names) or max(map(self.label, self._scan())) + 1

    def renumber(self, places: Sequence[int], names: tuple[str, ...]) -> None:
        own: dict[Any, int] = self._numbers or {label: label for label in range(len(places))}
        self._numbers = {key: places[n] if n >= 0 else n for key, n in own.items()}
        self.class_names = names

    def label(self, index: int) -> int:
        own = self._item(index)[1]
        if isinstance(own, str) and own not in self._numbers:
            raise InputError(f"{self.name(index)} has the label {own!r}. Give only numbers.")
        return self._numbers[own] if own in self._numbers else int(own)

    def name(self, index: int) -> str:
        return f"{self._title}[{index}]"

    def read(self, index: int) -> Sample:
        value, name = self._item(index)[0], self.name(index)
        if isinstance(value, Image):
            return as_picture(value, name)
        if holds_events(value, self._rule):
            return recording_of_rows(name, value)
        if self._layout != EXACT and value.ndim != len(self._layout):
            raise InputError(f"{name} has the shape {value.shape}. Give {','.join(self._layout)}.")
        return self._decode(value, name)

    @cached_property
    def _layout(self) -> str:
        shape = np.asarray(self._item(0)[0]).shape
        return find_layout(shape, self._rule, self.name(0), batched=False, usual=("CHW", "TCHW"))

    @cached_property
    def _decode(self) -> Decoder:
        def read(index: int) -> np.ndarray:
            return np.asarray(self._item(index)[0])

        return Decoder(self._title, self._layout, read, len(self), self._rule)


class _Replay:
    """A stream of items, kept on disk so that it can be indexed."""

    def __init__(self, items: Iterable[Any], title: str) -> None:
        self._ends = [0]
        self._labels: list[int | str] = []
        self._deep: set[int] = set()
        self._blob = spool(self._encode(items, title), title)

    def _encode(self, items: Iterable[Any], title: str) -> Iterator[bytes]:
        for index, item in enumerate(progress(f"Reading {title}", items)):
            value, label = _unpack(item, f"{title}[{index}]")
            if isinstance(value, Image):
                image = as_picture(value, title)
                if isinstance(image, Image):
                    grey = own_shape(image)[0] == 1
                    value = np.atleast_3d(np.asarray(image.convert("L" if grey else "RGB")))
                else:
                    value = image.values[0]
                    self._deep.add(index)
            encoded = io.BytesIO()
            np.save(encoded, value, allow_pickle=False)
            self._ends.append(self._ends[-1] + encoded.tell())
            self._labels.append(label)
            yield encoded.getvalue()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[Image | np.ndarray, int | str]:
        start, end = self._ends[index : index + 2]
        value = np.load(io.BytesIO(self._blob.read(start, end - start)))
        return fromarray(value) if index in self._deep else value, self._labels[index]
