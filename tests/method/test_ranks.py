import atexit

import torch.distributed as dist

from bgtool.ranks import Ranks


def test_the_process_group_is_destroyed_once_at_exit(monkeypatch):
    groups, at_exit = [], []
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setattr(atexit, "register", at_exit.append)
    monkeypatch.setattr(dist, "is_initialized", lambda: bool(groups))
    monkeypatch.setattr(dist, "init_process_group", lambda backend, timeout: groups.append(backend))
    monkeypatch.setattr(dist, "destroy_process_group", groups.pop)
    monkeypatch.setattr(dist, "get_rank", lambda: 0)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    assert Ranks().count == Ranks().count == 2
    (leave,) = at_exit
    assert groups
    leave()
    assert not groups
    leave()  # The user's own program may have destroyed it first.
