"""schemathesis sends weir valid and invalid requests, and holds the answers to openapi.yaml."""

import os
import subprocess
import sys
from pathlib import Path

from harness import PATIENCE, ROOT

KEY = "a-key-for-schemathesis"
AS_ADMIN = {"Authorization": f"Bearer {KEY}"}
# weir takes more than the schemas say, such as "1" for 1, and refuses some of what they allow,
# such as a time in the future. So these two checks do not apply.
LEFT_OUT = "negative_data_rejection,positive_data_acceptance"


def test_answers_are_as_openapi_yaml_describes_them(start_weir, tmp_path):
    (tmp_path / "weir.toml").write_text(f"""
        archive = {{ location = "{tmp_path}/archive", interval = "1s" }}
        auth.keys.all = {{ secret = "{KEY}", scopes = ["stream", "query", "publish", "admin"] }}
        streams.articles = {{ partitions = 3, indexes = ["name"] }}
        streams.changed.partitions = 3
        streams.dropped.partitions = 1
    """)
    weir = start_weir("serve", "--config", tmp_path / "weir.toml", "--data-dir", tmp_path / "data")
    events = [
        {"name": f"Page {n % 5}", "identifier": n, "is_part_of": {"identifier": "enwiki"}}
        for n in range(12)
    ]
    weir.call("POST", "/api/streams/articles/events", events, AS_ADMIN)

    command = [
        *(Path(sys.executable).with_name("schemathesis"), "run", ROOT / "openapi.yaml"),
        *("--url", weir.url, "--max-redirects", "0", "--request-timeout", str(PATIENCE)),
        *("--header", f"Authorization: Bearer {KEY}"),
        *("--checks", "all", "--exclude-checks", LEFT_OUT),
        *("--phases", "examples,coverage,fuzzing", "--max-examples", "15"),
        *("--generation-deterministic", "--suppress-health-check", "all", "--no-color"),
    ]
    hooks = {"SCHEMATHESIS_HOOKS": "schemathesis_hooks", "PYTHONPATH": str(Path(__file__).parent)}
    assert subprocess.run(command, cwd=tmp_path, env=os.environ | hooks).returncode == 0
    # Had the run deleted them, most answers would have been 404, which proves little.
    assert weir.call("GET", "/api/streams/articles/events/0/0", headers=AS_ADMIN)
