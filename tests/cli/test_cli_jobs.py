"""The command line as a batch job: signals, shards, options in a file, reports, exit codes and secrets."""

import errno
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

import gpuforest
from gpuforest.backends.interface import DoesNotFit
from gpuforest.cli import train
from tests.oracles import families
from tests.oracles.families import cases
from tests.support.commands import QUICK
from tests.support.object_store import KEY, SECRET

ROOT = Path(gpuforest.__file__).parents[1]
TRAIN = "train t.parquet --target target"
JOB = f"{TRAIN} --n-estimators 8 --oob-score --device cpu --n-jobs 1"

pytestmark = pytest.mark.usefixtures("table")

# The real command, but for a pause before tree 3, so that a signal finds it there on any machine.
PAUSING = """
import pathlib, sys, time
from gpuforest.cli import main
from gpuforest.fit.driver import Fit

def pausing(fit, trees, parts=Fit.parts):
    for tree in trees:
        if tree == 3:
            pathlib.Path("paused").touch()
            time.sleep(300)
        yield from parts(fit, range(tree, tree + 1))

Fit.parts = pausing
sys.exit(main())
"""


def summary(path):
    model = gpuforest.load(path)
    return model.fingerprint(), model.oob_score_, model.fast_stats_


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize(("name", "every", "code"), [("SIGTERM", 60, 143), ("SIGKILL", 0, -9)])
def test_the_same_command_resumes_after_a_signal(run, name, every, code):
    line = f"{JOB} --checkpoint c --checkpoint-every {every} --out model --report r.json"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "kernels")])}
    with subprocess.Popen([sys.executable, "-c", PAUSING, *line.split()], env=environment) as job:
        while not Path("paused").exists():
            assert job.poll() is None
            time.sleep(0.05)
        job.send_signal(getattr(signal, name))
    assert (job.returncode, Path("model").exists()) == (code, False)
    seed = Path("c/seed.txt").read_text()
    assert re.search("Resumed: +3 trees", run(line).out)
    run(f"{JOB} --random-state {seed} --out whole")
    assert summary("model") == summary("whole")
    assert json.loads(Path("r.json").read_text())["trees_resumed"] == 3
    assert "max_depth (2, not None)" in run(f"{line} --max-depth 2", code=2).err


def test_a_job_that_cannot_fit_is_not_worth_retrying(run):
    assert "memory_limit" in run(f"{TRAIN} --out model --memory-limit 1kB --device cpu", code=2).err


def test_a_checkpoint_may_not_lie_in_the_input(run):
    Path("parts").mkdir()
    Path("t.parquet").rename("parts/t.parquet")
    assert "add files to" in run("train parts --target target --checkpoint parts/c --out model", code=2).err


def test_shards_merge_without_the_table(run, monkeypatch):
    run(f"{JOB} --random-state 5 --out whole --report whole.json")
    for number in range(3):
        monkeypatch.setenv("TASK", str(number))
        run(f"{JOB} --random-state 5 --shard TASK/3 --out s{{shard}} --report s{{shard}}.json")
    Path("t.parquet").unlink()
    assert "missing: 1" in run("merge s0 s2 --out model", code=2).err
    assert "overwrite the input" in run("merge s{shard} --out s1", code=2).err
    run("merge s2 s1 s0 --out model --report model.json")
    assert summary("model") == summary("whole")

    whole, merged, shard = (json.loads(Path(f"{name}.json").read_text()) for name in ("whole", "model", "s1"))
    model = gpuforest.load("whole")
    for report in (whole, merged):
        assert (report["fingerprint"], report["seed"], report["devices"]) == (model.fingerprint(), 5, ["cpu"])
        assert report["scores"] == {"oob_accuracy": model.oob_score_}
        assert report["fast"].items() >= model.fast_stats_.items()
        assert report["parameters"]["n_estimators"] == report["trees"] == 8
        speed = report["throughput"]["rows_times_trees_per_second"]
        assert speed == pytest.approx(300 * 8 / report["stage_seconds"]["grow"])
    assert (shard["shard"], shard["trees"], shard["scores"]) == ("1/3", 3, {})


def test_options_come_from_a_file_and_the_command_line_overrides_them(run):
    Path("job.toml").write_text(
        """
        device = "cpu"
        [train]
        data = "t.csv"
        target = "is_member"
        out = "model"
        ignore = ["store", "noise"]
        missing = ["-", "?"]
        n_estimators = 2
        max-depth = 3
        max-features = 1.0
        max-samples = "none"
        oob-score = true
        fast = false
        class-weight = "{True: 2}"
        [predict]
        model = "model"
        data = "t.csv"
        out = "p.csv"
        probabilities = true
        """,
        encoding="utf-8-sig",
    )
    run("train --config job.toml")
    model = gpuforest.load("model")
    expected = {
        "max_depth": 3,
        "oob_score": True,
        "fast": False,
        "class_weight": {True: 2},
        "max_samples": None,
    }
    assert model.get_params().items() >= expected.items()
    assert model.max_features_ == model.n_features_in_ == 10
    Path("t.csv").rename("away.csv")
    run("train t.parquet --max-depth=2 --config job.toml --no-oob-score --ignore visits")
    model = gpuforest.load("model")
    assert (model.max_depth, model.oob_score, model.n_estimators, model.n_features_in_) == (2, False, 2, 11)
    Path("away.csv").rename("t.csv")
    run("predict --config job.toml")
    assert "probability_" in Path("p.csv").read_text()


def test_a_list_in_the_file_does_not_swallow_the_command_line(run):
    run(f"train t.parquet --target age --quantiles --out model {QUICK}")
    Path("job.toml").write_text("device = 'cpu'\nquantiles = [0.1, 0.9]")
    run("predict model t.parquet --out p.csv --config job.toml")
    assert "quantile_0.9" in Path("p.csv").read_text()


@pytest.mark.parametrize(
    ("options", "toml", "message"),
    [
        ("--config job.toml", "trees = 3", "job.toml sets 'trees', which is not an option"),
        ("--config job.toml", "[trian]\nfast = true", "sets 'trian'"),
        ("--config job.toml", "fast = 'no'", "fast must be true or false"),
        ("--config job.toml", "task = 'ranking'", "invalid choice: 'ranking'"),
        ("--config job.toml", "max-depth: 3", "job.toml is not TOML.*line 1"),
        ("--config absent.toml", "", "absent.toml"),
        ("--config job.toml --report job.toml", "", "overwrite the input"),
        ("--shard 0/2", "", "--random-state"),
        ("--shard 2/2 --random-state 1", "", "numbered from 0"),
        ("--shard 1 --random-state 1", "", "must be like 0/8"),
        ("--shard UNSET/2 --random-state 1", "", "variable UNSET"),
        ("--shard TASK/2 --random-state 1", "", "--out needs {shard}"),
        ("--shard 0/2 --random-state 1 --ccp-alpha oob", "", "ccp_alpha='oob'"),
        ("--report ./model", "", "--report and --out are both"),
        ("--checkpoint t.csv", "", "must be a folder"),
        ("--checkpoint=", "", "must name a folder"),
        ("--checkpoint-every 5", "", "needs --checkpoint"),
        ("--checkpoint c --checkpoint-every nan", "", "at least 0 seconds"),
    ],
)
def test_bad_options(run, monkeypatch, options, toml, message):
    monkeypatch.setenv("TASK", "1")
    Path("job.toml").write_text(toml)
    assert re.fullmatch(
        f"gpuforest: error: .*{message}.*\n", run(f"{TRAIN} --out model {options}", code=2).err
    )
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--regressors age", "--regressors needs --model"),
        ("--model logistic --criterion gini", "--criterion does not apply to --model"),
        ("--model linear --task classification", "cannot go with --task"),
        ("--model survival", "--event"),
    ],
)
def test_options_that_do_not_suit_the_model(run, options, message):
    assert message in run(f"{TRAIN} --out model {options}", code=2).err


@pytest.mark.parametrize("leaves", cases(["linear", "logistic", "survival"]))
def test_model_forests_are_those_of_python(run, leaves):
    problem = families.problem(leaves, 0, 120)
    columns = {f"x{index}": column for index, column in enumerate(problem.X.T)}
    targets = dict(zip(["y", "event"], problem.y.reshape(120, -1).T, strict=False))
    parquet.write_table(pa.table(columns | targets), "m.parquet")
    categorical = ",".join(f"x{index}" for index in problem.categorical)
    run(
        f"train m.parquet --target y {'--event event' * (leaves == 'survival')} --model {leaves} {QUICK} "
        f"--regressors x2,x3 --split-features x0,{categorical} --categorical-features {categorical} "
        "--min-samples-leaf 12 --out model"
    )
    expected = problem.fit(n_estimators=3, random_state=1, split_features=[0, *problem.categorical])
    assert gpuforest.load("model").fingerprint() == expected.fingerprint()


def caused_by(cause):
    error = ValueError("Cannot read it.")
    error.__cause__ = cause
    return error


URL = "s3://user:hunter2@bucket/key"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), 1),
        (OSError(f"{URL}: AWS Error NETWORK_CONNECTION during HeadObject operation"), 1),
        (OSError(f"{URL}: AWS Error ACCESS_DENIED during HeadObject operation"), 2),
        (ConnectionResetError(), 1),
        (BrokenPipeError(), 1),
        (MemoryError(), 1),
        (RuntimeError(f"lost {URL}"), 1),
        (caused_by(OSError(errno.EIO, "Input/output error")), 1),
        (caused_by(OSError("zlib inflate failed")), 2),
        (caused_by(FileNotFoundError(errno.ENOENT, "No such file")), 2),
        (OSError(errno.EROFS, "Read-only file system"), 2),
        (DoesNotFit("It needs 9 GB."), 2),
        (KeyboardInterrupt(), 130),
    ],
    ids=repr,
)
def test_exit_codes_tell_whether_to_retry(run, monkeypatch, error, code):
    def fail(_):
        raise error

    monkeypatch.setattr(train, "run", fail)
    printed = run(f"{TRAIN} --out model", code).err
    assert printed
    assert "hunter2" not in printed


def test_credentials_reach_no_log_report_or_model(run, bucket):
    bucket.put("t.parquet", Path("t.parquet").read_bytes())
    data, out, report, checkpoint = map(bucket.url, ["t.parquet", "s{shard}", "r{shard}.json", "c"])
    line = f"train {data} --target target {QUICK} --checkpoint {checkpoint} --out {out} --report {report}"
    printed = [
        run(f"{line} --shard 0/2"),
        run(f"merge {out} --out {bucket.url('model')}", code=2),
        run(f"{line} --shard 1/2"),
        run(f"{line} --shard 1/2"),
        run(f"{line} --shard 1/2 --max-depth 2", code=2),
        run(f"{line} --unknown {data}", code=2),
        run(f"{line} --max-depth {data}", code=2),
        run(f"train --config {bucket.url('absent.toml')}", code=2),
        run(f"{TRAIN} --out {data.replace(bucket.name, 'absent-bucket')}", code=2),
        run(f"{TRAIN} --out {checkpoint}", code=2),
        run(f"merge {out} --out {bucket.url('model')} --report {bucket.url('model.json')}"),
    ]
    assert {"model", "model.json", "r1.json", "c/shard-0-of-2/seed.txt"} <= set(bucket.keys())
    everything = repr(printed).encode() + b"".join(map(bucket.get, bucket.keys()))
    assert b"s3://***@" in everything
    assert not re.search(f"{KEY}|{SECRET[:12]}".encode(), everything)
