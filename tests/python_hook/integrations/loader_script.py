"""Loads batches in workers started in each way given, for test_dataloader.py."""

import os
import sys

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from tests.python_hook.integrations.ways import Model, enable_if_asked, models_are_freed, seen
from tests.support.child import domain_of, report


def sample(index):
    image = torch.full((3, 64, 64), index)
    facts = seen()
    return image, str(facts["label"]), facts["ended"], str(domain_of(image.data_ptr()))


class Images(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return sample(index)


class Frames(IterableDataset):
    def __iter__(self):
        return map(sample, range(6))


def batches(dataset, method):
    workers = {} if method == "none" else {"num_workers": 1, "multiprocessing_context": method}
    return [
        [images[:, 0, 0, 0].tolist(), labels[0], ended.tolist(), domains[0]]
        for images, labels, ended, domains in DataLoader(dataset, batch_size=2, **workers)
    ]


class Unloading(Dataset):
    """A worker loads a model as it is forked, or else as it unpickles this."""

    def __reduce__(self):
        return Unloading, (), True

    def __setstate__(self, _):
        Model.load()

    def __len__(self):
        return 1

    def __getitem__(self, index):
        return seen()["frozen"] > 10_000, models_are_freed()


def freezing(method):
    loader = DataLoader(Unloading(), None, num_workers=1, multiprocessing_context=method)
    return next(iter(loader))


if __name__ == "__main__" and sys.argv[1] == "freeze":
    os.register_at_fork(after_in_child=Model.load)
    report({method: freezing(method) for method in sys.argv[2:]})
elif __name__ == "__main__":
    enable_if_asked()
    found = {method: batches(Images(), method) for method in sys.argv[1:]}
    report(found | {"iterable": batches(Frames(), "fork")})
