"""talus batch, against the server's replies to the same requests."""

import json
import subprocess

import pytest
from conftest import CHECKPOINTS, PATIENCE, TALUS, wait_for

HELLO = [{"role": "user", "content": "Héllo"}]


def request(custom_id, **body):
    url = "/v1/chat/completions" if "messages" in body else "/v1/completions"
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": {"seed": 1, "max_tokens": 8} | body}


GOOD = [
    request("chat", messages=HELLO, n=2, logprobs=True),
    request("plain", prompt=["a", "b"], stop=None, seed=-1.0),
    request("grammar", messages=HELLO, structured_outputs={"regex": "[0-9]{3}"}),
    *[request(str(i), prompt=[i], model="tiny") for i in range(20)],
]


def jsonl(lines):
    return "".join((line if isinstance(line, str) else json.dumps(line, ensure_ascii=False)) + "\n" for line in lines)


def command(folder, *flags):
    files = ["-i", folder / "in.jsonl", "-o", folder / "out.jsonl"]
    engine = ["--dtype", "float32", "--threads", "1", "--max-num-seqs", "2", "--served-model-name", "tiny"]
    return [TALUS, "batch", CHECKPOINTS / "llama", *files, *engine, *flags]


def run(folder, *flags):
    return subprocess.run(command(folder, *flags), capture_output=True, text=True, timeout=PATIENCE)


def records(folder):
    return [json.loads(line) for line in (folder / "out.jsonl").read_bytes().splitlines()]


def assert_served_alike(server, found, lines):
    assert sorted(record["custom_id"] for record in found) == sorted(line["custom_id"] for line in lines)
    responses = {record["custom_id"]: record["response"] for record in found}
    for line in lines:
        assert responses[line["custom_id"]]["body"]["choices"] == server.post(line["url"], **line["body"])["choices"]


def test_a_file_as_an_editor_saves_it(llama, tmp_path):
    text = "\ufeff\n" + jsonl(GOOD).replace("\n", " \r\n\r\n").rstrip()
    (tmp_path / "in.jsonl").write_bytes(text.encode())
    assert "23 answered, 0 failed" in run(tmp_path).stderr
    assert_served_alike(llama, records(tmp_path), GOOD)


def test_a_bad_line_gets_an_error_record_and_the_rest_go_on(llama, tmp_path):
    bad = [
        ("{oops", None),
        ("[]", None),
        (GOOD[0] | {"custom_id": None}, "custom_id"),
        (GOOD[1], "custom_id"),
        (request("a") | {"url": "/v1/embeddings"}, "url"),
        (request("b") | {"method": "GET"}, "method"),
        (request("c") | {"body": None}, "body"),
        (request("d", prompt="a", stream=True), "stream"),
        (request("e", prompt="a", model="other"), "model"),
        (request("f", prompt="a", guided_regex="("), "guided_regex"),
    ]
    (tmp_path / "in.jsonl").write_text(jsonl([*GOOD[:2], *(line for line, _ in bad), GOOD[2]]))
    assert run(tmp_path).returncode == 0
    errors = {r["error"]["line"]: r["error"]["param"] for r in records(tmp_path) if r["response"]["status_code"] != 200}
    assert errors == {number: field for number, (_, field) in enumerate(bad, 3)}
    assert_served_alike(llama, [record for record in records(tmp_path) if not record["error"]], GOOD[:3])
    assert "0 answered, 10 failed, 3 kept" in run(tmp_path, "--resume").stderr
    assert len(records(tmp_path)) == 13


def test_a_killed_run_resumes(llama, tmp_path):
    endless = [request(f"long{i}", prompt="a", n=128, max_tokens=4000, ignore_eos=True) for i in range(4)]
    output = tmp_path / "out.jsonl"
    (tmp_path / "in.jsonl").write_text(jsonl(GOOD[3:10] + endless))
    with subprocess.Popen(command(tmp_path)) as process:
        try:
            wait_for(lambda: output.exists() and output.read_bytes().count(b"\n") == 7)
        finally:
            process.kill()
    finished = records(tmp_path)[:-1]
    output.write_bytes(output.read_bytes()[:-30])

    (tmp_path / "in.jsonl").write_text(jsonl(GOOD))
    assert "--resume" in run(tmp_path).stderr
    assert "17 answered, 0 failed, 6 kept" in run(tmp_path, "--resume").stderr
    assert records(tmp_path)[:6] == finished
    assert_served_alike(llama, records(tmp_path), GOOD)


@pytest.mark.parametrize(("content", "cause"), [(jsonl(GOOD).encode("utf-16"), "UTF-8"), (b"\r\n", "no requests")])
def test_an_unusable_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "in.jsonl").write_bytes(content)
    result = run(tmp_path)
    assert result.returncode == 1 and cause in result.stderr


def test_resuming_leaves_a_file_of_something_else_alone(tmp_path):
    (tmp_path / "in.jsonl").write_text(jsonl(GOOD))
    assert "line 1 is not the result" in run(tmp_path, "--resume", "-o", tmp_path / "in.jsonl").stderr
    assert (tmp_path / "in.jsonl").read_text() == jsonl(GOOD)
