"""The commands of the examples in docker/ work, on a small table in a local S3 server."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

import gpuforest

EXAMPLES = Path(__file__).parents[2] / "docker/examples"


def kubernetes():
    yaml = pytest.importorskip("yaml")
    train, merge = (
        yaml.safe_load((EXAMPLES / f"kubernetes-{name}.yaml").read_text()) for name in ("train", "merge")
    )
    commands = [job["spec"]["template"]["spec"]["containers"][0]["args"] for job in (train, merge)]
    return "JOB_COMPLETION_INDEX", train["spec"]["completions"], *commands


def aws_batch():
    session = pytest.importorskip("botocore.session").get_session()
    from botocore.validate import validate_parameters

    shape = session.get_service_model("batch").operation_model("RegisterJobDefinition").input_shape
    jobs = [json.loads((EXAMPLES / f"aws-batch-{name}.json").read_text()) for name in ("train", "merge")]
    for job in jobs:
        validate_parameters(job, shape)
    size = re.search(r"--array-properties size=(\d+)", (EXAMPLES.parent / "README.md").read_text())[1]
    return "AWS_BATCH_JOB_ARRAY_INDEX", int(size), *(job["containerProperties"]["command"] for job in jobs)


def slurm_calls(status=0, restarts=0):
    """What the script asks of Slurm, if its task ends with this status."""
    if os.name != "posix":
        pytest.skip("needs bash")
    stand_ins = f'srun() {{ echo "$@"; return {status}; }}; scontrol() {{ echo "$@"; }}; source "$0"'
    variables = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3", "SLURM_RESTART_COUNT": str(restarts)}
    command = ["bash", "-c", stand_ins, EXAMPLES / "slurm-train.sbatch"]
    result = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == status
    return result.stdout.splitlines()


def slurm():
    last = re.search(r"--array=0-(\d+)", (EXAMPLES / "slurm-train.sbatch").read_text())[1]
    merge = re.search("--wrap 'gpuforest (.*)'", (EXAMPLES.parent / "README.md").read_text())[1]
    return "SLURM_ARRAY_TASK_ID", int(last) + 1, slurm_calls()[0].split("gpuforest")[1].split(), merge.split()


@pytest.mark.parametrize("example", [kubernetes, aws_batch, slurm])
def test_an_array_job_gives_the_single_model(example, run, table, bucket, monkeypatch):
    variable, n_tasks, *commands = example()
    train, merge = (" ".join(words).replace("my-bucket", bucket.name) for words in commands)
    options = (EXAMPLES / "job.toml").read_text().replace("my-bucket", bucket.name)
    Path("job.toml").write_text(options)
    bucket.put("job/job.toml", options.encode())
    bucket.put("table/part-0.parquet", Path("t.parquet").read_bytes())
    for task in range(n_tasks):
        monkeypatch.setenv(variable, str(task))
        run(f"{train} --target target --n-estimators 10 --device cpu")
    run(merge)
    whole = gpuforest.RandomForestClassifier(10, random_state=1, device="cpu")
    whole.fit(table.drop_columns("target"), table["target"])
    assert gpuforest.load(f"s3://{bucket.name}/job/model.arrow").fingerprint() == whole.fingerprint()


@pytest.mark.parametrize(
    ("status", "restarts", "requeues"), [(0, 0, 0), (2, 0, 0), (1, 4, 1), (143, 0, 1), (1, 5, 0)]
)
def test_slurm_retries_all_but_bad_input(status, restarts, requeues):
    assert slurm_calls(status, restarts)[1:] == ["requeue 7_3"] * requeues
