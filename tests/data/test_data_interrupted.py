import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import h5py
import numpy as np
import pytest
from data_samples import load

from bgtool.data.sink import create_arrays


@pytest.fixture(autouse=True)
def heeded_ctrl_c():
    """A shell starts its background jobs with the signal ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def write(path, blocks=2):
    with create_arrays(path, 2 * blocks) as sink:
        for _ in range(blocks):
            sink.append({"rewards": np.ones(2)})


def interrupting(call):
    """A profiler that presses Ctrl-C at that call or return of h5py's, or of the stream that it writes to."""
    calls = count()

    def profile(frame, event, _):
        inside = "h5py" in frame.f_code.co_filename or frame.f_code.co_qualname.startswith("_ForgivingFile")
        if inside and event in ("call", "return") and next(calls) == call:
            profile.pressed = True
            signal.raise_signal(signal.SIGINT)

    profile.pressed = False
    return profile


def test_ctrl_c_at_any_point_in_hdf5_leaves_no_file_open_or_changed(tmp_path, capfd):
    path, open_files = tmp_path / "out.hdf5", h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE)
    path.write_text("earlier")
    for call in count():
        sys.setprofile(profile := interrupting(call))
        try:
            write(path)
        except KeyboardInterrupt:
            assert h5py.h5f.get_obj_count(types=h5py.h5f.OBJ_FILE) <= open_files, call
        else:
            break
        finally:
            sys.setprofile(None)
        assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "earlier")
    assert (call > 50, profile.pressed, capfd.readouterr().err) == (True, False, "")
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_stops_a_long_write_at_its_next_block(tmp_path):
    with pytest.raises(KeyboardInterrupt), create_arrays(tmp_path / "out.hdf5", 4) as sink:
        signal.raise_signal(signal.SIGINT)
        sink.append({"rewards": np.ones(2)})
        sink.append({"actions": np.ones(2)})
    assert sink.keys == ["rewards"]


def test_another_thread_can_write(tmp_path):
    with ThreadPoolExecutor() as pool:
        pool.submit(write, tmp_path / "out.hdf5").result()
    assert load(tmp_path / "out.hdf5")["rewards"].tolist() == [1] * 4
