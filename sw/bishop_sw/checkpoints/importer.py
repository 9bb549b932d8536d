"""From a checkpoint or a model file to a `Model`."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bishop_hw.errors import CheckError, InputError
from bishop_sw import container
from bishop_sw.checkpoints import nir, spikingjelly
from bishop_sw.checkpoints.arguments import saved_size
from bishop_sw.checkpoints.check import TOLERANCE, Agreement, Reference
from bishop_sw.checkpoints.filling import compare, fill, learnt_taus, listed
from bishop_sw.checkpoints.reader import Checkpoint, read_checkpoint
from bishop_sw.checkpoints.recognise import (
    choose,
    is_optional,
    require_family,
    require_layout,
    siblings,
    structure,
)
from bishop_sw.checkpoints.settings import (
    DEFAULT,
    Assumption,
    check_class_names,
    check_names,
    configure,
    settle,
)
from bishop_sw.checkpoints.template import squeezed, template_of
from bishop_sw.models import Model, load_model
from bishop_sw.models.families import outline, variant_of
from bishop_sw.models.inputs import INPUT_SETTINGS, require_unit_scale
from bishop_sw.models.spec import Spec
from bishop_sw.models.traced.network import TracedNetwork
from bishop_sw.models.variant import Shape

logger = logging.getLogger(__name__)

_GESTURE_ORDER = tuple(sorted(map(str, range(11))))
_GESTURES = (
    "Assumed that this network learnt DVS128 Gesture through SpikingJelly, which orders the "
    "classes 0 1 10 2 ... 9. If it learnt them by number, as from tonic, import with "
    "--class-names 0 1 2 3 4 5 6 7 8 9 10."
)
_TURNED_AXES = (
    "If this network learnt CIFAR10-DVS through SpikingJelly, as the published ones did, it needs "
    "raw .aedat files turned as that library turns them: import with --dvs128-axes spikingjelly."
)


@dataclass(frozen=True)
class Imported:
    model: Model
    assumed: dict[str, Assumption] = field(default_factory=dict)
    """Settings that the tensors cannot tell and the caller did not give."""
    missing: tuple[str, ...] = ()
    """Keys that the authors' files have and inference does not need."""
    unexpected: tuple[str, ...] = ()
    """Keys that were left out."""
    warnings: tuple[str, ...] = ()
    """Also logged."""
    check: Agreement | None = None


def load(path: Path | str, arch: str | None = None, **settings: Any) -> nn.Module:
    """The network of a checkpoint or model file, in eval mode. Arguments as `import_checkpoint`."""
    return import_checkpoint(path, arch, **settings).model.module


def import_checkpoint(
    path: Path | str,
    arch: str | None = None,
    *,
    by_position: bool = False,
    strict: bool = True,
    ema: bool = False,
    entry: str | None = None,
    check: Path | str | None = None,
    **settings: Any,
) -> Imported:
    """Read the authors' weights, a NIR graph, or a model file. Sizes come from the tensors.

    `arch` is needed only where the keys do not decide it. `by_position` ignores the keys and pairs
    tensors by their order. `strict=False` leaves out unexpected tensors. `ema` takes the moving
    average of the weights, and `entry` any set of them by name. `check` is an .npz of inputs and
    the logits that the user's own code gave: it chooses among architectures that the keys leave
    open, and a model that gives other logits raises `CheckError`. `settings` are any of
    `SETTINGS`, or for NIR of `NIR_SETTINGS`; None counts as not given.
    """
    path = Path(path).expanduser()
    is_graph = nir.is_nir(path)
    check_names({k: v for k, v in settings.items() if not (is_graph and k in nir.NIR_SETTINGS)})
    given = {name: _plain(value) for name, value in settings.items() if value is not None}
    require_unit_scale(given)
    reference = None if check is None else Reference(Path(check).expanduser())
    if is_graph:
        model, guesses, notes = nir.read_nir(path, {**given, "arch": arch} if arch else given)
        for note in notes:
            logger.warning(note)
        imported = Imported(model, guesses, warnings=tuple(notes))
        return _checked([imported], reference) if reference else imported
    if path.is_file() and container.kind_of(path) is not None:
        imported = Imported(_reconfigure(path, load_model(path), arch, given))
        return _checked([imported], reference) if reference else imported

    checkpoint = read_checkpoint(path, entry, ema)
    dialect = spikingjelly.dialect_of(checkpoint.tensors)
    if by_position and not dialect:
        checkpoint = replace(checkpoint, tensors=_rename(path, checkpoint, arch, given))
    seen = reference.settings if reference and not saved_size(checkpoint.arguments) else {}
    first, others, doubts = _candidates(path, checkpoint, arch, seen | given, bool(reference))

    def read_as(each: str) -> Imported:
        return _import(path, checkpoint, each, given, seen, strict)

    if reference:
        imported, doubts = _checked(map(read_as, [first, *others]), reference, arch), []
    else:
        imported = read_as(first)
    if checkpoint.other_entries and entry is None and not ema:
        doubts.append(
            f"Took the weights under {checkpoint.entry!r}. {path} also has "
            f"{listed(checkpoint.other_entries)}; import with --ema or --entry to take others."
        )
    for warning in (warnings := (*imported.warnings, *doubts)):
        logger.warning(warning)
    assumed = ", ".join(f"{name}={each.value}" for name, each in imported.assumed.items())
    logger.info("Assumed: %s.", assumed or "nothing")
    return replace(imported, warnings=warnings)


def _candidates(
    path: Path, checkpoint: Checkpoint, arch: str | None, given: Mapping[str, Any], checked: bool
) -> tuple[str, list[str], list[str]]:
    """The likeliest architecture, its siblings, and a warning if it is a guess."""
    tensors, arguments = checkpoint.tensors, checkpoint.arguments
    doubts: list[str] = []
    if dialect := spikingjelly.dialect_of(tensors):
        tensors = spikingjelly.translated(dialect, tensors, dialect.archs[0])
        events = structure(dialect.archs[0], _shapes(tensors))["in_channels"] == 2
        fitting = [each for each in dialect.archs if each.endswith("dvs") == events]
        fitting = fitting or list(dialect.archs)
        if arch not in (None, *dialect.archs):
            raise InputError(
                f"{path} is SpikingJelly's {' or '.join(fitting)}, not a {arch}. Leave out arch."
            )
    else:
        fitting = siblings(path, _shapes(tensors), arch)
        if arch not in (None, *fitting):
            doubts = [f"The tensors of {path} are more like those of {' or '.join(fitting)}."]
    if arch is None:
        classes = structure(fitting[0], _shapes(tensors))["classes"]
        arch, doubts = choose(path, fitting, classes, arguments, given, checked or bool(dialect))
    elif arch in fitting:
        if "image_size" not in given:
            require_layout(path, arch, fitting, arguments)
        if not checked:
            require_family(path, arch, fitting, arguments)
    return arch, [each for each in fitting if each != arch], doubts


def _import(
    path: Path,
    checkpoint: Checkpoint,
    arch: str,
    given: Mapping[str, Any],
    defaults: Mapping[str, Any],
    strict: bool,
) -> Imported:
    tensors, dialect = checkpoint.tensors, spikingjelly.dialect_of(checkpoint.tensors)
    if dialect:
        tensors = spikingjelly.translated(dialect, tensors, arch)
    sizes = structure(arch, _shapes(tensors))
    # Names and shapes first: with the wrong architecture, a complaint about heads would mislead.
    bare, _ = configure(arch, sizes, {"mixers": given.get("mixers", sizes.get("mixers"))})
    if dialect:
        tensors = spikingjelly.with_biases_of(_shapes(outline(bare).state_dict()), tensors)
        defaults = {**dialect.defaults(bare), **defaults}
    defaults = {**_gesture_settings(bare, checkpoint.arguments), **defaults}
    sizes["taus"] = learnt_taus(bare, tensors)
    learnt = {f"{neuron}.w" for neuron in sizes["taus"]}
    tensors = {key: tensor for key, tensor in tensors.items() if key not in learnt}
    missing, unexpected = compare(path, bare, tensors, strict)
    check_class_names(bare, given)
    spec, rule, assumed, warnings = settle(arch, sizes, checkpoint.arguments, given, defaults)
    if dialect:  # the authors' quirks are not the library's
        warnings = [each for each in warnings if each != variant_of(arch).caveat]
        warnings += [dialect.caveat] if dialect.caveat and "stage_heads" not in given else []
    if spec.classes == 10 and assumed.get("dvs128_axes") == Assumption("stored", DEFAULT):
        warnings.append(_TURNED_AXES)
    if assumed.get("class_names") == Assumption(_GESTURE_ORDER, DEFAULT):
        warnings.append(_GESTURES)
    if unexpected:
        doubtful = not all(is_optional(arch, key) for key in unexpected)
        risk = " If the network used them, this is another network: --check tells." * doubtful
        warnings.append(f"Left out of {path}: {listed(unexpected)}.{risk}")
    model = Model(fill(path, spec, tensors), spec, rule)
    return Imported(model, assumed, missing, unexpected, tuple(warnings))


def _gesture_settings(spec: Spec, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """No other event set of the authors has 11 classes. It comes as AEDAT 3.1."""
    if spec.dataset != "dvs" or spec.classes != len(_GESTURE_ORDER):
        return {}
    tonic = any("tonic" in each.lower() for each in arguments.values() if isinstance(each, str))
    return {"first_row": "top", "class_names": () if tonic else _GESTURE_ORDER}


def _checked(
    candidates: Iterable[Imported], reference: Reference, wanted: str | None = None
) -> Imported:
    """The first that gives the saved logits, unless the user `wanted` another architecture."""
    failed: list[tuple[Imported, Agreement]] = []
    remedy = ""
    for imported in candidates:
        if not (agreement := reference.compare(imported.model)).holds:
            failed.append((imported, agreement))
        elif wanted in (None, imported.model.arch):
            return replace(imported, check=agreement)
        else:
            remedy = f"A {imported.model.arch} gives them: set arch to that."
            break
    imported, agreement = failed[0]
    assumed = ", ".join(f"{name}={each.value}" for name, each in imported.assumed.items())
    raise CheckError(
        f"As a {imported.model.arch}, the model does not give the logits in {reference.path}: "
        f"they are off by {agreement.error:.1%}, where {TOLERANCE:.0%} is allowed, and "
        f"{agreement.same_labels} of {agreement.samples} labels agree. "
        + (
            remedy
            or f"Check the settings (assumed: {assumed or 'none'}), and that the logits were saved "
            "in eval mode and in float32, from cleared membranes, as the mean over the steps."
        )
    )


def _shapes(tensors: Mapping[str, Tensor]) -> dict[str, Shape]:
    return {key: tuple(tensor.shape) for key, tensor in tensors.items()}


def _plain(value: Any) -> Any:
    """A NumPy or torch value as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _rename(
    path: Path, checkpoint: Checkpoint, arch: str | None, given: Mapping[str, Any]
) -> dict[str, Tensor]:
    if not checkpoint.ordered:
        raise InputError(
            f"{path} is safetensors or in shards, which does not keep the order that by_position "
            "needs. Give the file from torch.save."
        )
    if arch is None:
        raise InputError("by_position ignores the keys that tell the architecture. Set arch too.")
    template = template_of(arch, mixers=tuple(given["mixers"]) if "mixers" in given else None)
    tensors = list(checkpoint.tensors.values())
    names = template.names_by_position([squeezed(tensor.shape) for tensor in tensors])
    if names is None:
        raise InputError(
            f"No {arch} of any size has the {len(tensors)} tensors of {path}, in count, order and "
            f"shape (the authors' has {len(template.shapes(template.usual.depths))}). Check arch."
        )
    return dict(zip(names, tensors, strict=True))


def _with_inputs(path: Path, model: Model, given: Mapping[str, Any]) -> Model:
    """A traced network has no settings. Only how its input is prepared can change."""
    if fixed := given.keys() - (set(INPUT_SETTINGS) - {"image_size"}):
        raise InputError(
            f"{path} holds a traced network, in which {listed(sorted(fixed))} cannot be set. "
            "Leave that out, or save or import the network again."
        )
    assert isinstance(model.network, TracedNetwork)
    if (count := len(given.get("class_names", ()))) not in (0, model.network.classes):
        raise InputError(f"{path} has {model.network.classes} classes, not {count}. Name each.")
    return replace(model, preprocessing=replace(model.preprocessing, **given))


def _reconfigure(path: Path, model: Model, arch: str | None, given: Mapping[str, Any]) -> Model:
    """A model file has every setting already; change those that are given."""
    if model.spec is None:
        return _with_inputs(path, model, {**given, "arch": arch} if arch else given)
    if arch not in (None, model.spec.arch):
        raise InputError(f"{path} holds a {model.spec.arch}, not a {arch}. Leave out arch.")
    if not given:
        return model
    check_class_names(model.spec, given)
    old = model.preprocessing
    kept = old.to_dict() | {"image_size": (old.height, old.width)}
    if "image_size" in given:
        del kept["short_side"]
    settings = {name: kept[name] for name in INPUT_SETTINGS if name in kept} | dict(given)
    sizes: dict[str, Any] = {"options": {}} | model.spec.to_dict()
    spec, preprocessing = configure(sizes.pop("arch"), sizes, settings)
    if old.short_side is None and "short_side" not in given:
        preprocessing = replace(preprocessing, short_side=None)
    tensors = model.network.state_dict()
    compare(path, spec, tensors, strict=True)
    network = fill(path, spec, tensors)
    return replace(model, network=network, spec=spec, preprocessing=preprocessing)
