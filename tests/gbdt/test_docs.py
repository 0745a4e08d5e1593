import re
from pathlib import Path

from amlscore import gbdt

PAGE = (Path(__file__).parents[2] / "docs" / "engine.md").read_text()


def test_python_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), namespace)
    scores = namespace["forest"].predict(namespace["X_valid"])
    assert gbdt.metrics.auc(namespace["y_valid"], scores) > 0.99


def test_every_parameter_is_documented():
    assert [name for name in gbdt.Params.model_fields if f"`{name}`" not in PAGE] == []
