"""Loads batches in workers started in each way given, for test_dataloader.py."""

import sys

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset

from tests.python_hook.integrations.ways import enable_if_asked, seen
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


if __name__ == "__main__":
    enable_if_asked()
    found = {method: batches(Images(), method) for method in sys.argv[1:]}
    report(found | {"iterable": batches(Frames(), "fork")})
