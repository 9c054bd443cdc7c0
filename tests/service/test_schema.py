"""Schemathesis finds no 5xx, and no reply that the OpenAPI document does not describe."""

import os
import subprocess
import sys

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests(service, client, tmp_path):
    examples = 10 * int(os.environ.get("BNNVERIFY_TEST_SCALE", 1))
    command = [sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()", "run"]
    options = ["--checks", CHECKS, "--max-examples", str(examples), "--seed", "1", "--phases", "examples,fuzzing"]
    options += ["--request-timeout", "240", "--suppress-health-check", "all", "--generation-database", "none"]
    done = subprocess.run(
        [*command, f"{service.url}/openapi.json", *options],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
