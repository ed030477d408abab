"""The JSON Schema Test Suite, if TALUS_SCHEMA_SUITE names its folder tests/draft2020-12. Run with -s for the counts."""

import json
import os
from collections import Counter
from pathlib import Path

import pytest
from grammars import Driver, RefusedError, orderings
from jsonschema import Draft202012Validator

FOLDER = os.environ.get("TALUS_SCHEMA_SUITE")
NEED_OTHER_DOCUMENTS = {"refRemote", "dynamicRef", "vocabulary", "defs"}


@pytest.mark.skipif(not FOLDER, reason="TALUS_SCHEMA_SUITE is not set")
def test_the_json_schema_test_suite():
    files = [file for file in sorted(Path(FOLDER).glob("*.json")) if file.stem not in NEED_OTHER_DOCUMENTS]
    counts, faults = Counter(), []
    with Driver() as driver:
        for case in (case for file in files for case in json.loads(file.read_text())):
            schema = case["schema"]
            valid, invalid = (
                [orderings(test["data"])[:24] for test in case["tests"] if test["valid"] == verdict]
                for verdict in (True, False)
            )
            counts["schemas"] += 1
            try:
                written, replies = driver.run(schema, sum(valid + invalid, []), samples=32)
            except RefusedError as error:
                counts["refused if strict"] += 1
                print(f"{case['description']}: {error}")
                if valid:
                    driver.run(schema, strict=False)
                continue
            counts.update(replies=len(replies), valid=len(valid), invalid=len(invalid))
            counts["valid and masked"] += sum(written.isdisjoint(texts) for texts in valid)
            wrong = written.intersection(sum(invalid, []))
            if "\\p{" not in json.dumps(schema):  # which Python's re lacks
                wrong.update(reply for reply in replies if not Draft202012Validator(schema).is_valid(json.loads(reply)))
            faults += [(case["description"], text) for text in wrong]
    print(dict(counts))
    assert counts["replies"] > 0 and not faults
