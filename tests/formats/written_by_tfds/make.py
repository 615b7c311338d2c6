"""Write ``kinds`` with TFDS itself, and ``expected.npz`` from what TFDS reads back. It needs TensorFlow."""

import shutil
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds

HERE, F = Path(__file__).parent, tfds.features
STEP = {
    "action": F.Tensor(shape=(2, 3), dtype=np.float32),
    "wide": F.Tensor(shape=(2,), dtype=np.float64),
    "exact": F.Tensor(shape=(2,), dtype=np.float64, encoding=F.Encoding.BYTES),
    "packed": F.Tensor(shape=(4,), dtype=np.int16, encoding=F.Encoding.ZLIB),
    "small": F.Tensor(shape=(3,), dtype=np.uint8),
    "large": F.Tensor(shape=(), dtype=np.uint64),
    "is_last": F.Scalar(dtype=np.bool_),
    "kind": F.ClassLabel(num_classes=5),
    "colour": F.Image(shape=(16, 16, 3), encoding_format="png"),
    "millimetres": F.Image(shape=(16, 16, 1), dtype=np.uint16, encoding_format="png"),
    "metres": F.Image(shape=(16, 16, 1), dtype=np.float32, encoding_format="png"),
}
OTHERS = {
    "natural_language_instruction": F.Tensor(shape=(), dtype=np.str_),
    "ragged": F.Sequence(F.Scalar(dtype=np.int32)),
}


def step(random, number):
    values = {
        name: (random.random(own.shape) * 200 - 100 * (own.np_dtype in (np.int16, np.float32)))
        for name, own in STEP.items()
    }
    values = {name: np.asarray(value).astype(STEP[name].np_dtype) for name, value in values.items()}
    values |= {
        "large": np.uint64(2**64 - 1 - number),
        "is_last": number == 2,
        "kind": number,
        "millimetres": values["millimetres"] * 300,
    }
    return values | {
        "natural_language_instruction": "grasp" if number == 2 else "reach",
        "ragged": list(range(number + 1)),
    }


class Kinds(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "steps": F.Dataset(STEP | OTHERS),
            "episode_metadata": {"score": F.Scalar(dtype=np.float32)},
        }
        return tfds.core.DatasetInfo(builder=self, features=F.FeaturesDict(features), disable_shuffling=True)

    def _split_generators(self, _):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        random = np.random.default_rng(0)
        for number in range(2):
            yield number, {"steps": [step(random, n) for n in range(3)], "episode_metadata": {"score": 0.5}}


tfds.core.utils.gcs_utils._is_gcs_disabled = True  # It would look for this dataset online.
shutil.rmtree(HERE / "kinds", ignore_errors=True)
builder = Kinds(data_dir=HERE)
builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
steps = [own for episode in builder.as_dataset("train") for own in episode["steps"]]
np.savez_compressed(
    HERE / "expected.npz", **{name: np.stack([own[name].numpy() for own in steps]) for name in STEP}
)
shutil.rmtree(HERE / "downloads", ignore_errors=True)
