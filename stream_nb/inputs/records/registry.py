"""Avro and Protobuf behind a Schema Registry, to JSON.

Confluent's client fetches the schemas, and fastavro and protobuf decode the records. The two
steps are kept apart, so that a registry that is away is never taken for a bad record.
Confluent's own deserialisers mix them, and its Protobuf one needs classes compiled in advance.
"""

import base64
import io
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import orjson
from pydantic import SecretStr

from stream_nb.errors import BadRecord, SettingsError, StreamNBError, needs_extra
from stream_nb.inputs.records.json_objects import as_object
from stream_nb.inputs.settings import RegistrySettings

_PREFIX_BYTES = 5  # a zero, and the schema's id
_MAX_SCHEMA_ID = 2**31 - 1
_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_S = 10

Decoder = Callable[[bytes], Any]
Schemas = dict[str, str]  # by the name that refers to each, and after all that it refers to


class RegistryUnavailable(StreamNBError):
    """The record may well be good. Wait, and read it again."""


def deserialised(value: bytes, settings: RegistrySettings) -> bytes | None:
    """A record as JSON. A string or bytes is a whole message, such as a mail, and stays so."""
    if len(value) <= _PREFIX_BYTES:
        raise BadRecord("binary", "the record is too short to name a schema and hold a value")
    schema_id = int.from_bytes(value[1:_PREFIX_BYTES])
    if schema_id > _MAX_SCHEMA_ID:
        raise BadRecord("unknown_schema", f"there can be no schema {schema_id}")
    decode = _decoder(settings, schema_id)
    try:
        record = decode(value)
        if record is None or isinstance(record, bytes):
            return record
        if isinstance(record, str):
            return record.encode()
        # NaN would be written as null, which retracts a label.
        fields = {key: "" if each != each else each for key, each in as_object(record).items()}
        return orjson.dumps(fields, _as_text)
    except BadRecord:
        raise
    except Exception as error:  # on damaged bytes, the decoders raise errors of every kind
        raise BadRecord(
            "bad_encoding", f"the record does not fit its schema, {schema_id}: {error!r:.200}"
        ) from None


@cache
def _decoder(settings: RegistrySettings, schema_id: int) -> Decoder:
    client = _client(settings)
    try:
        # `serialized` asks for a Protobuf schema compiled, and means nothing to other kinds.
        schema = client.get_schema(schema_id, fmt="serialized")
        schemas = _references(client, schema, {}) | {"": schema.schema_str}
    except Exception as error:
        if getattr(error, "error_code", None) == _SCHEMA_NOT_FOUND:
            raise BadRecord("unknown_schema", f"{settings.url} has no schema {schema_id}") from None
        raise RegistryUnavailable(
            f"cannot get schema {schema_id} from the Schema Registry at {settings.url}: {error}"
        ) from None
    if schema.schema_type == "JSON":
        return _payload
    try:
        return (_protobuf if schema.schema_type == "PROTOBUF" else _avro)(schemas)
    except Exception as error:  # the records are not at fault, so they must not be dropped
        raise SettingsError(
            f"cannot use schema {schema_id} as {settings.url} gives it: {error!r:.200}"
        ) from None


@cache
def _client(settings: RegistrySettings) -> Any:
    password = settings.password.get_secret_value() if settings.password else ""
    ours = {
        "url": settings.url,
        "basic.auth.user.info": settings.username and f"{settings.username}:{password}",
        "ssl.ca.location": settings.ca_file,
        "ssl.certificate.location": settings.certificate_file,
        "ssl.key.location": settings.key_file,
    }
    theirs = {
        name: value.get_secret_value() if isinstance(value, SecretStr) else value
        for name, value in settings.options.items()
    }
    given = {name: str(value) for name, value in ours.items() if value} | theirs
    try:
        import_module("fastavro")
        import_module("confluent_kafka.schema_registry.protobuf")  # registers the built-in types
        from confluent_kafka.schema_registry import SchemaRegistryClient

        # The consumer tries again by itself, and can be stopped meanwhile.
        return SchemaRegistryClient({"timeout": _TIMEOUT_S, "max.retries": 0} | given)
    except ImportError:
        raise SettingsError(needs_extra("input.schema_registry", "registry")) from None
    except (OSError, TypeError, ValueError) as error:
        raise SettingsError(f"input.schema_registry: {error}") from None


def _references(client: Any, schema: Any, found: Schemas) -> Schemas:
    for reference in schema.references or ():
        if reference.name not in found:
            inner = client.get_version(reference.subject, reference.version, True, "serialized")
            _references(client, inner.schema, found)[reference.name] = inner.schema.schema_str
    return found


def _payload(value: bytes) -> bytes:
    return value[_PREFIX_BYTES:]


def _avro(schemas: Schemas) -> Decoder:
    import fastavro

    named: dict[str, Any] = {}
    *references, own = map(json.loads, schemas.values())
    if own == "bytes" or (isinstance(own, dict) and own["type"] == "bytes"):
        return _payload  # Confluent's serialisers write no length before it
    for reference in references:
        fastavro.parse_schema(reference, named)
    # fastavro keeps the references only for a record. One with a single field adds no bytes.
    holder = {"type": "record", "name": "_Holder", "fields": [{"name": "value", "type": own}]}
    schema = fastavro.parse_schema(holder, named)

    def decode(value: bytes) -> Any:
        stream = io.BytesIO(_payload(value))
        held: Any = fastavro.schemaless_reader(stream, schema, handle_unicode_errors="replace")
        return held["value"]

    return decode


def _as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _protobuf(schemas: Schemas) -> Decoder:
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    added = set()

    def add(name: str) -> Any:
        """The registry leaves out the files that come with every client."""
        added.add(name)
        file = descriptor_pb2.FileDescriptorProto()
        if name in schemas:
            file.ParseFromString(base64.b64decode(schemas[name], validate=True))
        else:
            descriptor_pool.Default().FindFileByName(name).CopyToProto(file)
        file.name = name or "record"
        for dependency in file.dependency:
            if dependency not in added:
                add(dependency)
        return pool.AddSerializedFile(file.SerializeToString())

    return partial(_decode_protobuf, add(""))


def _decode_protobuf(file: Any, value: bytes) -> Any:
    from confluent_kafka.schema_registry.serde import SchemaId
    from google.protobuf import json_format, message_factory

    prefix = SchemaId("PROTOBUF")
    payload = prefix.from_bytes(io.BytesIO(value)).read()
    outermost, *inner = prefix.message_indexes or [0]
    descriptor = list(file.message_types_by_name.values())[outermost]
    for index in inner:
        descriptor = descriptor.nested_types[index]
    record = json_format.MessageToDict(
        message_factory.GetMessageClass(descriptor).FromString(payload),
        always_print_fields_with_no_presence=True,  # or the label 0 would be missing
        preserving_proto_field_name=True,
        descriptor_pool=file.pool,
    )
    if record.get("ts") in (0, "0"):  # not 1970, but a field that was not set
        del record["ts"]
    return _with_bytes_as_text(record, descriptor)


def _with_bytes_as_text(record: Any, message: Any) -> Any:
    """Protobuf's JSON has bytes in base64, which hides their words. Binary ones stay so."""

    def convert(value: Any, field: Any) -> Any:
        if type(value) is list:
            return [convert(item, field) for item in value]
        if field.type == field.TYPE_BYTES:
            with suppress(UnicodeDecodeError):
                return base64.b64decode(value).decode()
        return _with_bytes_as_text(value, field.message_type) if field.message_type else value

    if message.file.package == "google.protobuf":  # these have JSON of their own
        return record
    fields = message.fields_by_name
    if message.GetOptions().map_entry:
        return {key: convert(value, fields["value"]) for key, value in record.items()}
    return {key: convert(v, fields[key]) if key in fields else v for key, v in record.items()}
