"""Bad input gets one error that names the cause."""

import io
import json
import pickle
import zipfile

import h5py
import numpy as np
import pytest
from data_samples import clean, save, without

from bgtool.data.read import read_dataset
from bgtool.errors import BgtoolError


def spoiled(key, value, rows=(17, 250), dtype=None):
    values = clean()[key].astype(dtype or np.float64)
    values.reshape(400, -1)[rows, 0] = value
    return {key: values}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (spoiled("observations", np.nan), "'observations'.* 2 NaN or infinite.*row 17"),
        (spoiled("actions", -np.inf), "'actions'.* 2 NaN or infinite.*row 17"),
        (spoiled("rewards", 1e300), "'rewards'.*as float32.*row 17"),
        (spoiled("terminals", np.nan), "'terminals'.*neither 0 nor 1.*row 17"),
        (spoiled("timeouts", 2, dtype=int), "'timeouts'.*neither 0 nor 1.*row 17"),
        ({"next_observations": np.full((400, 4), np.nan)}, "'next_observations'.*NaN.*row 0"),
        ({"next_observations": np.ones((400, 3))}, "'next_observations'.*3 columns"),
        ({"rewards": np.ones(399)}, "unequal lengths: 'rewards' has 399 rows and 'observations' has 400"),
        ({"rewards": np.ones((400, 2))}, "'rewards'.*one value a step"),
        ({"rewards": 1.0}, "'rewards'.*one row a step"),
        ({"rewards": np.full(400, b"x")}, "'rewards'.*Store numbers"),
        ({"actions": np.arange(400) % 3}, "'actions'.*discrete"),
        ({"actions": np.arange(400.0)[:, None] % 3}, "'actions'.*discrete"),
        ({"discrete_action": True}, "'actions'.*discrete"),
        ({"observations": np.zeros((400, 8, 8, 3), np.uint8)}, "'observations'.*not images"),
        ({"observations": np.zeros((400, 0))}, "'observations'.*vectors of 1 to"),
        ({key: values[:0] for key, values in clean().items()}, "is empty"),
    ],
)
def test_bad_arrays(read, change, message):
    with pytest.raises(BgtoolError, match=message):
        read(clean() | change)


def test_missing_keys_are_named_beside_those_present(read):
    with pytest.raises(BgtoolError, match=r"no 'actions' array \(its keys: observations, rewards"):
        read(without(clean(), "actions"))


def test_paths_that_hold_no_dataset(tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "page.hdf5").write_text("<html>Not found</html>")
    cases = {"absent.hdf5": "does not exist", "empty": "0 bytes", "page.hdf5": "neither HDF5 nor", ".": "Minari folder"}
    for name, message in cases.items():
        with pytest.raises(BgtoolError, match=message):
            read_dataset(tmp_path / name)


@pytest.mark.parametrize("kept", [4, 60, 3000, -1])
@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_truncated_files(tmp_path, suffix, kept):
    path = tmp_path / f"cut.{suffix}"
    save(path, clean()) if suffix == "hdf5" else np.savez(path, **clean())
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(BgtoolError, match="truncated"):
        read_dataset(path)


@pytest.mark.parametrize("suffix", ["hdf5", "npz"])
def test_damage_met_while_reading(tmp_path, suffix):
    path = tmp_path / f"damaged.{suffix}"
    if suffix == "hdf5":
        with h5py.File(save(path, clean(), compression="gzip")) as file:
            offset = file["observations"].id.get_chunk_info(0).byte_offset + 20
    else:
        np.savez(path, **clean())
        offset = 6000
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 64)
    with pytest.raises(BgtoolError, match="corrupt: 'observations' can't be read in rows 0 to 399"):
        read_dataset(path)


class Tripwire:
    """Creates a file if it is ever unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickles_are_refused_unopened(tmp_path):
    wire = Tripwire(tmp_path / "unpickled")
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(wire, protocol=0))
    (tmp_path / "misnamed.hdf5").write_bytes(pickle.dumps(wire))
    np.savez(tmp_path / "objects.npz", **clean() | {"observations": np.array([wire] * 400)})
    with zipfile.ZipFile(tmp_path / "torch.pt", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(wire))
    for name in "old.pkl", "misnamed.hdf5", "objects.npz", "torch.pt":
        with pytest.raises(BgtoolError, match=r"pickle.*numpy\.savez"):
            read_dataset(tmp_path / name)
    np.savez(tmp_path / "extra.npz", **clean(), **{"infos/raw": np.array([wire] * 400), "metadata/raw": np.array(wire)})
    assert read_dataset(tmp_path / "extra.npz").info_keys == ()
    assert not wire.path.exists()


@pytest.mark.parametrize("key", ["rewards", "infos/extra"])
@pytest.mark.parametrize("kind", ["an external link", "soft link", "external storage", "a virtual dataset"])
def test_links_to_other_files(tmp_path, kind, key):
    other = str(save(tmp_path / "other.hdf5", clean()))
    with h5py.File(save(tmp_path / "linked.hdf5", without(clean(), key)), "a") as file:
        if kind == "an external link":
            file[key] = h5py.ExternalLink(other, "rewards")
        elif kind == "soft link":
            file["z"], file[key], kind = h5py.ExternalLink(other, "/"), h5py.SoftLink("/z/rewards"), "an external link"
        elif kind == "external storage":
            file.create_dataset(key, (400,), "f4", external=[(other, 0, 1600)])
        else:
            layout = h5py.VirtualLayout((400,), "f4")
            layout[:] = h5py.VirtualSource(other, "rewards", (400,))
            file.create_virtual_dataset(key, layout)
    with pytest.raises(BgtoolError, match=rf"links to another file \({kind}\)"):
        read_dataset(tmp_path / "linked.hdf5")


def test_filter_plugins(tmp_path):
    with h5py.File(save(tmp_path / "blosc.hdf5", without(clean(), "rewards")), "a") as file:
        file.create_dataset("rewards", (400,), "f4", compression=32001, allow_unknown_filter=True)
    with pytest.raises(BgtoolError, match=r"'rewards'.*filter plugin 32001"):
        read_dataset(tmp_path / "blosc.hdf5")


def test_files_that_declare_more_than_memory_holds(tmp_path):
    with h5py.File(tmp_path / "huge.hdf5", "w") as file:
        for key, values in clean().items():
            file.create_dataset(key, (10**14, *values.shape[1:]), values.dtype, chunks=values.shape)
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**14, 4)})
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("observations.npy", header.getvalue())
    for name in "huge.hdf5", "huge.npz":
        with pytest.raises(BgtoolError, match=r"declares [\d,]+ GB.*half of this machine's memory"):
            read_dataset(tmp_path / name)


@pytest.mark.parametrize(
    ("attribute", "message"),
    [
        (json.dumps({"format_version": 2, "env": {}}), "format version 2.*Upgrade bgtool"),
        (json.dumps({"format_version": 1, "episode_limit": "long"}), "attribute.*damaged"),
        ("{", "attribute.*damaged"),
        (3, "attribute.*damaged"),
    ],
)
def test_unreadable_provenance(tmp_path, attribute, message):
    with h5py.File(save(tmp_path / "ours.hdf5", clean()), "a") as file:
        file.attrs["bgtool"] = attribute
    with pytest.raises(BgtoolError, match=message):
        read_dataset(tmp_path / "ours.hdf5")
