"""What an operator's shell, limits and installation do to a start."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
from conftest import CHECKPOINTS, PATIENCE, ROOT, TALUS, Server, cases, wait_for

MODEL = CHECKPOINTS / "llama"
BENCH = ["bench", MODEL, "--prefill", 0, "--decode", 2, "--concurrency", 0, "--repetitions", 1]
OTHER_MPI = os.environ.get("TALUS_TEST_MPI")


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options)


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o700)
    return path


@pytest.mark.parametrize(
    "words",
    [
        "--api-key --max-model-len 64",
        "--api-key --enforce-eager",
        "--api_key -tp 1",
        "--api-key -tp2",
        "--api-key -O3",
        "--api-key --max-model-lne=64",
        "--served-model-name --port=0",
        "--chat-template --no-enable-prefix-caching",
        "--hf-overrides.key --enforce-eager",
    ],
)
def test_a_flag_is_not_taken_as_a_value(words, tmp_path):
    done = run(TALUS, "serve", tmp_path, "--port", 0, *words.split())
    assert done.returncode == 1
    assert f"{words.split()[0]} needs a value" in done.stderr


def test_a_value_may_start_with_a_dash():
    flags = ["--api-key=--key", "--max-model-len", "-1", "--chat-template", "--- {{ messages[0].content }}"]
    with Server(MODEL, *flags) as server:
        assert server.request("GET", "/v1/models", headers={"Authorization": "Bearer --key"}).status == 200


@pytest.mark.parametrize("line", ["api-key:", "api_key: []", None])
def test_an_empty_key_warns(line, tmp_path):
    (tmp_path / "flags.yaml").write_text(line or "")
    with Server(MODEL, "--config", tmp_path / "flags.yaml", env={} if line else {"VLLM_API_KEY": ""}) as server:
        assert re.search(r"warning (api-key|VLLM_API_KEY) is empty", server.log())


def test_a_key_that_no_header_can_carry_warns():
    with Server(MODEL, env={"VLLM_API_KEY": "secret\n"}) as server:
        assert "warning An API key ends in white space" in server.log()
        assert server.request("GET", "/v1/models").status == 401


@pytest.mark.parametrize("by_flag", [False, True])
def test_the_printed_example_says_where_its_key_comes_from(by_flag):
    flags = ["--api-key", "typed-secret"] if by_flag else []
    with Server(MODEL, *flags, env={"VLLM_API_KEY": "exported-secret"}) as server:
        header = shlex.split(wait_for(lambda: re.search(r"Try: (.*)\n", server.log()))[1])[5]
        assert header == "Authorization: Bearer " + ("YOUR_KEY" if by_flag else "$VLLM_API_KEY")
        assert server.request("GET", "/health").status == 200  # so the lines of the start are all written
        assert ("replace YOUR_KEY" in server.log()) == by_flag
        assert "secret" not in server.log()


@pytest.mark.parametrize("words", ["serve", "serve --base-url x", f"throughput --model {MODEL}", "latency"])
def test_vllms_benchmarks_are_not_taken_for_models(words, tmp_path):
    done = run(TALUS, "bench", *words.split(), cwd=tmp_path, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 1
    assert "talus bench MODEL" in done.stderr


@pytest.mark.parametrize("limit", ["-v 8000000", "-v 2500000", "-d 4000000"])
def test_the_cache_fits_a_ulimit(limit, tmp_path):
    limited = script(tmp_path / "limited", f'ulimit {limit} && exec {shlex.quote(str(TALUS))} "$@"')
    with Server(MODEL, "--threads", 2, program=limited) as server:
        assert len(server.complete(prompt=[1], n=64, max_tokens=8)["choices"]) == 64
        assert server.complete(prompt=[1], guided_regex="ab")["choices"][0]["text"] == "ab"


def test_a_ulimit_that_leaves_nothing_is_named():
    done = run("sh", "-c", 'ulimit -v 900000 && exec "$@"', "sh", TALUS, *BENCH, "--threads", 1)
    assert done.returncode == 1
    assert "warning ulimit -v" in done.stderr


def test_a_build_without_ranks_gives_the_command(tmp_path):
    done = run(shutil.copy(TALUS, tmp_path), *BENCH, "-tp", 2)
    target = re.search(r"run: make (\S+)\n", done.stderr)[1]
    steps = run("make", "--dry-run", "-C", ROOT, target).stdout
    assert re.search(r"libopenmpi-dev openmpi-bin\n.*cmake .*ninja .* program_parts", steps, re.DOTALL)


def test_a_missing_mpirun_names_its_package(tmp_path):
    assert "install openmpi-bin" in run(TALUS, *BENCH, "-tp", 2, env={"PATH": str(tmp_path)}).stderr


def test_ranks_start_under_an_mpirun_that_has_no_quiet_flag(tmp_path):
    script(tmp_path / "mpirun", f'case " $* " in *" --quiet "*) exit 1;; esac\nexec {shutil.which("mpirun")} "$@"')
    done = run(TALUS, *BENCH, "-tp", 2, env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    assert done.returncode == 0, done.stderr


def test_a_world_of_one_is_refused_before_the_load():
    # A launcher that MPI does not understand announces its tasks, and each then starts MPI alone.
    alone = {"SLURM_STEP_NUM_TASKS": "2", "OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_btl": "self"}
    done = run(TALUS, *BENCH, "-tp", 2, env=os.environ | alone)
    assert done.returncode == 1
    assert "started 2 processes, but MPI sees a world of 1" in done.stderr
    assert "Memory:" not in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_ranks_on_unlike_cpus_take_the_kernels_that_both_can_run():
    rank = [TALUS, *BENCH, "-tp", 2]
    old_cpu = ["qemu-x86_64", "-cpu", "Nehalem"]
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl_vader_single_copy_mechanism", "none"]
    done = run(*launcher, "-n", 1, *rank, ":", "-n", 1, *old_cpu, *rank)
    assert done.returncode == 0, done.stderr
    assert "generic kernels" in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.skipif(not OTHER_MPI, reason="TALUS_TEST_MPI does not name the prefix of another Open MPI")
@pytest.mark.parametrize("layout", ["-tp", "-pp", "-dp"])
def test_ranks_under_another_open_mpi(layout):
    env = {"PATH": f"{OTHER_MPI}/bin:{os.environ['PATH']}"}
    case = cases(MODEL)[0]
    with Server(MODEL, layout, 2, "--dtype", "float32", env=env) as server:
        fields = {"max_tokens": len(case["greedy"]), "temperature": 0, "ignore_eos": True, "return_token_ids": True}
        assert server.complete(prompt=case["prompt"], **fields)["choices"][0]["token_ids"] == case["greedy"]
