"""Makes the tables of docs/results/sparsity.md. A second run goes on where the first stopped."""

import argparse
import os
from collections.abc import Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import measure
import models
import tables
import torch
from study import BASE_EPOCHS, DEVICE, FAMILIES, TUNING_EPOCHS, Study

GPU_WORKERS = 4


def workers(count: int) -> Executor:
    return ProcessPoolExecutor(count, get_context("spawn"), torch.set_num_threads, (1,))


def rows(study: Study, family: str, trainers: Executor, others: Executor) -> Iterator[tables.Row]:
    def evaluate(name: str) -> str:
        others.submit(measure.compile_model, study, family, name).result()
        shards = [
            others.submit(measure.hits, study, family, name, n) for n in range(measure.SHARDS)
        ]
        return "".join(shard.result() for shard in shards)

    with ThreadPoolExecutor(16) as threads:
        made = [
            (*each, threads.submit(evaluate, each[0]))
            for each in models.make(study, family, trainers)
        ]
        trainers.submit(models.controls, study, family).result()
    return (tables.Row(family, name, settings, hits.result()) for name, settings, hits in made)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Fashion-MNIST's IDX files")
    parser.add_argument("-o", "--out", type=Path, default=Path("out/sparsity"))
    parser.add_argument("--limit", type=int, help="samples of each split, for a quick trial")
    parser.add_argument("--no-rtl", action="store_true", help="stop after the accuracies")
    arguments = parser.parse_args()
    study = Study(arguments.data, arguments.out, arguments.limit)
    study.out.mkdir(parents=True, exist_ok=True)
    plan = repr(
        (study.limit, FAMILIES, BASE_EPOCHS, TUNING_EPOCHS, models.LADDERS, models.SEARCH_BUDGET)
    )
    if study.remembered("plan", lambda: plan) != plan:
        parser.error(f"{study.out} holds a study with other settings. Give another folder.")

    with workers(os.cpu_count() or 1) as others, workers(GPU_WORKERS) as on_gpu:
        trainers = on_gpu if DEVICE == "cuda" else others
        with ThreadPoolExecutor() as threads:
            families = threads.map(lambda family: rows(study, family, trainers, others), FAMILIES)
        table = [row for family in families for row in family]
        if not arguments.no_rtl:
            print(tables.render(study, table, others))


if __name__ == "__main__":
    main()
