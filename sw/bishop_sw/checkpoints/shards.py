"""The files of a checkpoint that was saved in shards, as Hugging Face's libraries do."""

import json
import re
from pathlib import Path

import msgspec

from bishop_hw.errors import InputError

MAX_SHARDS = 1024
MAX_INDEX_BYTES = 16 << 20

_NUMBERED = re.compile(r"(.*-)(\d{1,9})(-of-(\d{1,9})\.\w+)")


def files_of(path: Path) -> list[Path]:
    """`path` is a whole checkpoint, any one shard, their index, or the folder of one of those."""
    if path.is_dir():
        path = _in_folder(path)
    if path.suffix.lower() == ".json":
        names = _listed(path)
    elif (found := _NUMBERED.fullmatch(path.name)) and 0 < int(found[2]) <= int(found[4]):
        numbers = range(1, min(int(found[4]), MAX_SHARDS + 1) + 1)
        names = [f"{found[1]}{number:0{len(found[2])}}{found[3]}" for number in numbers]
    else:
        return [path]
    if len(names) > MAX_SHARDS:
        raise InputError(f"{path} has more than {MAX_SHARDS:,} shards. Save larger ones.")
    if lacking := [name for name in names if not (path.parent / name).is_file()]:
        raise InputError(
            f"{len(lacking)} of the {len(names)} shards of {path} are missing, such as "
            f"{lacking[0]}. Put them all in one folder."
        )
    return [path.parent / name for name in names]


def _in_folder(folder: Path) -> Path:
    for pattern in ("*.safetensors.index.json", "*.index.json", "*.safetensors"):
        found = [each for each in sorted(folder.glob(pattern)) if not each.name.startswith(".")]
        if len({_NUMBERED.sub(r"\1\3", each.name) for each in found}) == 1:
            return found[0]
        if found:
            break
    raise InputError(f"{folder} is a folder, and not of one checkpoint. Give the file in it.")


def _listed(index: Path) -> list[str]:
    if index.stat().st_size > MAX_INDEX_BYTES:
        raise InputError(
            f"{index} is beyond the limit of {MAX_INDEX_BYTES >> 20} MiB for an index."
        )
    try:
        homes = msgspec.convert(json.loads(index.read_bytes())["weight_map"], dict[str, str])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"{index} is not an index of shards, with a `weight_map`. Give the file whose name "
            "ends in .index.json, or the checkpoint itself."
        ) from error
    names = sorted(set(homes.values()))
    if not names or any(Path(name).name != name or not name.isprintable() for name in names):
        raise InputError(f"{index} does not name files in its own folder. Save the shards again.")
    return names
