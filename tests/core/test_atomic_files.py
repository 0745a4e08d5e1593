from pathlib import Path

import pytest

from amlscore.core.atomic_files import check_writable, write_files_atomically
from amlscore.core.errors import AmlscoreError, ConfigError


def test_files_are_private_and_no_temporary_file_remains(tmp_path):
    first, second = tmp_path / "new" / "a", tmp_path / "new" / "b"
    write_files_atomically({first: b"one", second: lambda file: file.write(b"two")})
    assert {p.name: p.read_bytes() for p in first.parent.iterdir()} == {"a": b"one", "b": b"two"}
    assert not first.stat().st_mode & 0o077


def test_error_on_last_file_leaves_first_file_unchanged(tmp_path):
    def raise_disk_full(file):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_bytes(b"earlier")
    with pytest.raises(AmlscoreError, match="b: No space left"):
        write_files_atomically({tmp_path / "a": b"later", tmp_path / "b": raise_disk_full})
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"a": b"earlier"}


def test_unwritable_destination_is_rejected(tmp_path):
    (tmp_path / "file").touch()
    check_writable(tmp_path / "not" / "yet" / "there")
    for path in (tmp_path, tmp_path / "file" / "model"):
        with pytest.raises(ConfigError, match="directory"):
            check_writable(path)


@pytest.mark.parametrize("error", [OSError(5, "Input/output error"), SystemExit(143)])
@pytest.mark.parametrize("failing_name", ["model", "report.html", "report.json"])
def test_interrupted_replacement_never_mixes_two_runs(tmp_path, monkeypatch, failing_name, error):
    paths = [tmp_path / name for name in ("model", "report.html", "report.json")]
    write_files_atomically(dict.fromkeys(paths, b"earlier"))
    original_replace = Path.replace

    def replace_or_fail(source, target):
        # A kill at this point would leave exactly these files.
        assert paths[0].exists()
        assert len({path.read_bytes() for path in paths if path.exists()}) == 1
        if target.name == failing_name and source.read_bytes() == b"later":
            raise error
        return original_replace(source, target)

    monkeypatch.setattr(Path, "replace", replace_or_fail)
    with pytest.raises((AmlscoreError, SystemExit)):
        write_files_atomically(dict.fromkeys(paths, b"later"))
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert contents == dict.fromkeys(paths, b"earlier")
