import stat
from pathlib import Path

import polars as pl

from amlscore.runtime.settings import RuntimeSettings
from amlscore.runtime.workspace import Workspace

FRAME = pl.DataFrame({"number": range(1_000)})


def test_frames_above_budget_spill_and_are_deleted_on_exit(tmp_path):
    with Workspace(RuntimeSettings(memory_limit=100_000, scratch_dir=tmp_path)) as workspace:
        in_memory = workspace.store_frame(FRAME)
        spilled = workspace.store_frame(FRAME)
        assert not isinstance(in_memory.source, Path)
        assert spilled.source.parent == workspace.scratch_directory
        assert spilled.read().equals(FRAME)
        assert stat.S_IMODE(workspace.scratch_directory.stat().st_mode) == 0o700
        workspace.release_frame(in_memory)
        assert not isinstance(workspace.store_frame(FRAME).source, Path)
    assert not list(tmp_path.iterdir())


def test_stale_scratch_directory_is_removed_and_active_one_is_kept(tmp_path):
    settings = RuntimeSettings(scratch_dir=tmp_path)
    with Workspace(settings) as active, Workspace(settings) as later:
        stale = active.scratch_directory.with_name(active.scratch_directory.name + "killed")
        stale.mkdir()
        (stale / "locked").touch()
        assert later.scratch_directory.exists()
        assert active.scratch_directory.exists()
        assert not stale.exists()
