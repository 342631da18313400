"""With `compact`, common HTTP clients read a topic of 1,000 partitions at their default limits."""

import asyncio
import json
import shutil
import subprocess

import aiohttp
import pytest
from harness import PATIENCE, from_conda

FETCH = """
const response = await fetch(process.argv[1], { headers: { accept: "application/x-ndjson" } });
process.stdout.write(await response.text());
"""


@pytest.fixture
def url(start_weir, tmp_path):
    """Its `Weir-Start-Offsets` would have over 16 KB."""
    weir = start_weir("serve", "--data-dir", tmp_path / "data")
    weir.call("PUT", "/api/streams/wide", {"partitions": 1000})
    weir.publish("wide", [{"n": 1}], "partition=0")
    offsets = {partition: 10**12 for partition in range(1, 1000)}
    body = {"offsets": {0: 0, **offsets}, "limit": 0, "control": True}
    cursor = weir.call("POST", "/v2/wide", body).decode().rsplit("id: ", 1)[1].strip()
    return f"{weir.url}/v2/wide?cursor={cursor}&limit=1"


def test_aiohttp(url):
    async def read(url):
        headers = {"Accept": "application/x-ndjson"}
        async with aiohttp.ClientSession() as session, session.get(url, headers=headers) as reply:
            return await reply.text()

    with pytest.raises(aiohttp.ClientResponseError):
        asyncio.run(read(url))
    assert json.loads(asyncio.run(read(f"{url}&compact")))["n"] == 1


def test_node_fetch(url):
    node = shutil.which("node") or from_conda("nodejs") / "node"

    def read(url):
        command = [node, "--input-type=module", "--eval", FETCH, url]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    assert "HEADERS_OVERFLOW" in read(url).stderr
    assert json.loads(read(f"{url}&compact").stdout)["n"] == 1
