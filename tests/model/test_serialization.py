import hashlib
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amlscore.core.errors import InputError
from amlscore.model.serialization import load_model, serialize_model


@pytest.fixture(scope="module")
def content(trained):
    return trained.model.read_bytes()


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    def load_bytes(content):
        path = tmp_path_factory.getbasetemp() / "other.amlscore"
        path.write_bytes(content)
        return load_model(path)

    return load_bytes


def rewrite_header(content, change):
    """The file with a changed header, and a checksum that matches."""
    magic, _, header, arrays = content.split(b"\n", 3)
    fields = json.loads(header)
    change(fields)
    body = json.dumps(fields).encode() + b"\n" + arrays
    return b"\n".join([magic, b"sha256 " + hashlib.sha256(body).hexdigest().encode(), body])


def test_loading_and_saving_gives_the_same_bytes(trained, content):
    model = load_model(trained.model)
    assert serialize_model(model) == content
    assert model.hash == hashlib.sha256(content).hexdigest() == trained.summary["model_hash"]


def test_the_file_is_as_documented_and_holds_no_path(trained, content):
    magic, checksum, body = content.split(b"\n", 2)
    assert magic == b"amlscore model 2"
    assert checksum.decode() == f"sha256 {hashlib.sha256(body).hexdigest()}"
    header, arrays = body.split(b"\n", 1)
    array_headers = json.loads(header)["arrays"]
    assert sum(np.dtype(a["type"]).itemsize * np.prod(a["shape"]) for a in array_headers) == len(
        arrays
    )
    assert trained.directory.name.encode() not in content


@given(st.floats(0, 1, exclude_max=True), st.integers(0, 7), st.booleans())
def test_any_flipped_bit_or_truncation_is_rejected(content, load, position, bit, in_preamble):
    offset = int(position * (100 if in_preamble else len(content)))
    flipped = content[:offset] + bytes([content[offset] ^ 1 << bit]) + content[offset + 1 :]
    for damaged in (flipped, content[:offset], content + content[offset:]):
        with pytest.raises(InputError, match=r"other\.amlscore"):
            load(damaged)


@pytest.mark.parametrize(
    "change",
    [
        lambda header: header.pop("threshold"),
        lambda header: header["calibration"].update(slope=-1),
        lambda header: header["arrays"][0].update(type="|O"),
        lambda header: header["arrays"][0].update(shape=[10**30]),
        lambda header: header["subject_scorer"].update(window_days=0),
        lambda header: header["arrays"].pop(),
        lambda header: header["spec"]["names"].pop(),
        lambda header: header["profile"]["features"][0].update(column=10**6),
        lambda header: header["profile"]["score"]["cuts"].pop(),
    ],
)
def test_a_matching_checksum_is_not_enough(content, load, change):
    with pytest.raises(InputError, match="does not hold a valid model"):
        load(rewrite_header(content, change))


def test_a_model_for_other_features_is_rejected(content, load):
    with pytest.raises(InputError, match=r"other\.amlscore.*from_the_future.*Upgrade"):
        load(
            rewrite_header(
                content, lambda header: header["spec"]["names"].append("from_the_future")
            )
        )


def test_a_later_version_may_add_notes(content, load):
    assert load(
        rewrite_header(content, lambda header: header.update(note="approved"))
    ).forest.n_trees


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[: len(content) // 2], "truncated or corrupt"),
        (lambda content: content.replace(b"\n", b"\r\n"), "corrupt"),
        (lambda content: pickle.dumps({"trees": []}), "not an amlscore model"),
        (lambda content: content.replace(b"model 2\n", b"model 3\n", 1), "Upgrade amlscore"),
        (None, "no model file"),
    ],
)
def test_the_command_gives_one_message_and_exit_3(
    trained, content, cli, tmp_path, damage, expected
):
    path = tmp_path / "bad.amlscore"
    if damage:
        path.write_bytes(damage(content))
    result = cli("score", "-c", trained.write_config(tmp_path), "--model", path, "--quiet")
    [message] = result.stderr.splitlines()
    assert result.exit_code == 3
    assert expected in message and str(path) in message
    assert not list(tmp_path.glob("alerts/[!.]*"))
