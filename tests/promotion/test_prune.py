import pytest

from imagepipeline_data.errors import UserError
from tests.support.promoters import assert_loads


def test_old_models_go_but_never_the_current_one_a_baseline_or_the_history(project):
    for epochs in (7, 8, 9):
        project.run(f"train.epochs={epochs}")
    project.command("models", "rollback", "tiny")
    history = project.registry.history()
    assert (history.current, history.baseline) == (3, 1)
    assert project.json("models", "prune", "tiny", "--keep", 1, "--dry-run")["pruned"] == [2]

    before = sum(entry.size for _, entry in (project.store / "registry").walk())
    pruned = project.json("models", "prune", "tiny", "--keep", 0)
    freed = before - sum(entry.size for _, entry in (project.store / "registry").walk())
    assert (pruned["pruned"], pruned["bytes"]) == ([2, 4], pytest.approx(freed, abs=500))
    assert [row["pruned"] for row in project.json("models", "list", "tiny")] == [False, True, False, True]
    assert project.registry.history() == history
    assert project.json("models", "prune", "tiny", "--keep", 0)["pruned"] == []

    project.command("gc", "--older-than", 0)
    assert project.json("verify")["ok"]
    assert_loads(project.registry.version(1))
    assert len(project.json("models", "using", "red/000.jpg")) == 4
    for arguments in (
        ("models", "rollback", "tiny", "--to", 2),
        ("models", "export", "tiny", project.folder / "out", "--version", 2),
        ("predict", "tiny", project.photos, "--version", 2),
    ):
        with pytest.raises(UserError, match="has been pruned"):
            project.command(*arguments)
    assert "version 4, which was rolled back" in " ".join(project.run("train.epochs=9")["verdict"]["reasons"])
    assert project.run("train.epochs=10")["version"] == 5


def test_a_finished_fine_tuning_keeps_one_checkpoint_of_each_phase_until_gc(project):
    def phases():
        paths = (path for path, _ in (project.store / "checkpoints").walk() if path.endswith(".npz"))
        return sorted(path.split("/")[1] for path in paths)

    before = phases()
    project.run("train.fine_tune={epochs: 2}")
    assert phases() == sorted([*before, "fine_tune", "head"])
    project.command("gc", "--older-than", "0")
    assert phases() == []
