"""The schemas in `proto/`, compiled by protoc."""

from __future__ import annotations

import base64
import functools
import importlib
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.json_format import MessageToDict

SOURCES = Path(__file__).parent / "proto"
# Confluent's package has these compiled, but not their sources.
CONFLUENT = ("confluent.meta_pb2", "confluent.type.decimal_pb2")


@functools.cache
def _compile_samples() -> None:
    """Adds the schemas to the default pool, in which `Any` finds its types."""
    pool = descriptor_pool.Default()
    built_in = FileDescriptorSet()
    for name in CONFLUENT:
        module = importlib.import_module(f"confluent_kafka.schema_registry.{name}")
        built_in.file.add().ParseFromString(module.DESCRIPTOR.serialized_pb)
    with tempfile.TemporaryDirectory() as folder:
        given, made = Path(folder, "given"), Path(folder, "made")
        given.write_bytes(built_in.SerializeToString())
        subprocess.run(
            [sys.executable, "-m", "grpc_tools.protoc", "--include_imports"]
            + [f"-I{SOURCES}", f"-I{sysconfig.get_path('purelib')}"]
            + [f"--descriptor_set_in={given}", f"--descriptor_set_out={made}"]
            + [str(source) for source in SOURCES.rglob("*.proto")],
            check=True,
        )
        files = FileDescriptorSet.FromString(made.read_bytes()).file
    for file in files:
        if file.name.startswith("google/"):
            importlib.import_module(file.name.replace("/", ".").removesuffix(".proto") + "_pb2")
        elif file.name.startswith("shop/"):
            pool.AddSerializedFile(file.SerializeToString())


def message(name: str, /, **fields: Any) -> Any:
    _compile_samples()
    descriptor = descriptor_pool.Default().FindMessageTypeByName(f"shop.{name}")
    return message_factory.GetMessageClass(descriptor)(**fields)


def source_of(serialised: str) -> str:
    """The text of a schema that a serialiser has sent as a descriptor in base64."""
    return (SOURCES / FileDescriptorProto.FromString(base64.b64decode(serialised)).name).read_text()


def as_json(value: Any) -> dict[str, Any]:
    """What weir must serve, according to Google's library."""
    return MessageToDict(value, preserving_proto_field_name=True)
