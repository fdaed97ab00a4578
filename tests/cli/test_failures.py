"""Whatever goes wrong around a run, its results are whole."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import bayes_epca as be
from bayes_epca.cli import folder
from bayes_epca.io.atomic import atomic_files
from tests.command import run

MODEL = ["--family", "poisson", "-k", "1", "--drop", "side"]


def contents(path):
    return {x.name: x.is_file() and x.read_bytes() for x in path.iterdir()}


def process(*arguments, before="", stdout=subprocess.PIPE, **environment):
    code = f"{before}\nfrom bayes_epca.cli import app; app()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.run(
        command, stdout=stdout, stderr=subprocess.PIPE, env=os.environ | environment, check=False
    )


@pytest.mark.parametrize("name", ["model.npz", "report.html"])
def test_a_write_that_fails_leaves_the_old_results(counts, tmp_path, monkeypatch, name):
    for each in (*folder.FILES, "notes.txt"):
        (tmp_path / each).write_text("old")
    before = contents(tmp_path)

    def full(self, path, **_):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(be.EPCA, "save" if name == "model.npz" else "report", full)
    for out in (tmp_path, tmp_path / "new" / "fit"):
        result = run("fit", counts, *MODEL, "--out", out, "--force")
        assert result.exit_code == 1 and f"{out / name} could not be written" in result.stderr
        assert contents(tmp_path) == before


@pytest.mark.parametrize("failing", range(5))
def test_an_interrupted_swap_is_undone_and_never_mixed(tmp_path, monkeypatch, failing):
    for name in "abc":
        (tmp_path / name).write_text("old")
    before, calls, move = contents(tmp_path), itertools.count(), Path.replace

    def interrupted(source, target):
        move(source, target)
        assert len({x.read_text() for x in tmp_path.iterdir() if x.is_file()}) < 2
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt), atomic_files(tmp_path, "abc") as new:
        for name in "ab":
            (new / name).write_text("new")
    assert contents(tmp_path) == before


@pytest.mark.compat
@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of a file")
def test_a_full_disk_under_the_posterior_ends_in_one_line(counts, tmp_path):
    options = *MODEL, "--method", "vi", "--draws", 200
    assert run("sample", counts, *options, "--out", tmp_path / "whole").exit_code == 0
    sizes = [(tmp_path / "whole" / name).stat().st_size for name in ("model.npz", "posterior.nc")]
    limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({sum(sizes) // 2},) * 2)"
    done = process(
        "sample", counts, *options, "--out", tmp_path / "cut",
        before=limit, JAX_ENABLE_COMPILATION_CACHE="false",
    )  # fmt: skip
    (line,) = done.stderr.decode().splitlines()
    assert done.returncode == 1 and "posterior.nc could not be written" in line
    assert [path.name for path in tmp_path.iterdir()] == ["whole"]


def test_neither_printing_nor_a_damaged_cache_can_spoil_a_run(counts, tmp_path):
    call, cache = ("fit", counts, *MODEL, "--out", tmp_path / "out", "--force"), tmp_path / "cache"
    done = process(*call, PYTHONIOENCODING="cp1252", JAX_COMPILATION_CACHE_DIR=str(cache))
    assert done.returncode == 0 and b"Wrote scores.csv" in done.stdout

    (entry,) = cache.glob("jit_curvature-*-cache")
    entry.write_bytes(b"damaged")
    (tmp_path / "out" / "scores.csv").unlink()
    unread, pipe = os.pipe()
    os.close(unread)
    done = process(*call, stdout=pipe, JAX_COMPILATION_CACHE_DIR=str(cache))
    os.close(pipe)
    assert (done.returncode, done.stderr) == (0, b"")
    assert (tmp_path / "out" / "scores.csv").exists() and entry.stat().st_size > 1000
