"""Images, recordings and features, from the files that people have to batches of 8-bit inputs."""

from bishop_sw.data.dataset import Dataset
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import UNLABELLED
from bishop_sw.data.sources import open_dataset

__all__ = ["UNLABELLED", "Dataset", "Preprocessing", "open_dataset"]
