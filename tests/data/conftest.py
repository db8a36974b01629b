from itertools import count

import pytest
from data_samples import save

from bgtool.data.read import read_dataset


@pytest.fixture
def read(tmp_path):
    """Save arrays as a new HDF5 file and read it."""
    numbers = count()
    return lambda arrays, **options: read_dataset(save(tmp_path / f"input-{next(numbers)}.hdf5", arrays, **options))
