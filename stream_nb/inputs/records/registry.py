"""Decoding Avro and Protobuf into JSON, with schemas from a Schema Registry.

Confluent's client fetches the schemas, and fastavro and protobuf decode the records. The two
steps are kept apart, so that an unreachable registry is never mistaken for a bad record.
Confluent's own deserialisers mix them, and its Protobuf one needs classes compiled in advance.
"""

import base64
import io
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any
from uuid import UUID

import orjson
from pydantic import SecretStr

from stream_nb.errors import BadRecord, SettingsError, StreamNBError, needs_extra
from stream_nb.inputs.records.json_objects import as_object
from stream_nb.inputs.settings import RegistrySettings

_ID_BYTES = 4, 16  # a schema id's size: a number if the record's first byte is 0, a GUID if 1
_MAX_SCHEMA_ID = 2**31 - 1
_SCHEMA_NOT_FOUND = 40403
_TIMEOUT_S = 10
_AVRO_LAYOUT = {"type", "name", "namespace", "fields", "items", "values", "symbols", "size"}
_LENIENT = "-or-plain"  # appended to an Avro logical type's name to select `_read_leniently`

Decoder = Callable[[bytes], Any]
Schemas = dict[str, str]  # schema texts by name, each one after those that it refers to


class RegistryUnavailable(StreamNBError):
    """A schema could not be fetched. The record may well be good, so wait and read it again."""


def deserialised(value: bytes, settings: RegistrySettings | None) -> bytes | None:
    """Decode a value that starts with the byte 0 or 1 and a schema's id.

    An Avro or Protobuf record is returned as JSON, and a bare string or bytes value as its bytes.
    """
    start = 1 + _ID_BYTES[value[0]]
    name, payload = value[1:start], value[start:]
    if len(value) < start:
        raise BadRecord("binary", "binary data, too short to name a schema")
    if settings is None:
        if payload.lstrip().startswith(b"{"):  # JSON can be read without its schema
            return payload
        raise BadRecord(
            "binary", "binary data; if it is Avro or Protobuf, set input.schema_registry to read it"
        )
    schema_id = UUID(bytes=name) if value[0] else int.from_bytes(name)
    if isinstance(schema_id, int) and schema_id > _MAX_SCHEMA_ID:
        raise BadRecord("unknown_schema", f"there can be no schema {schema_id}")
    decode = _decoder(settings, schema_id)
    try:
        record = decode(payload)
        if record is None or isinstance(record, bytes):
            return record
        if isinstance(record, str):
            return record.encode()
        # Replace NaN with "". orjson would write it as null, and a null label retracts feedback.
        fields = {key: "" if each != each else each for key, each in as_object(record).items()}
        return orjson.dumps(fields, _as_text)
    except BadRecord:
        raise
    except Exception as error:  # on damaged bytes, the decoders raise errors of every kind
        raise BadRecord(
            "bad_encoding", f"the record does not fit its schema, {schema_id}: {error!r:.200}"
        ) from None


@cache
def _decoder(settings: RegistrySettings, schema_id: int | UUID) -> Decoder:
    client, by_guid = _client(settings), isinstance(schema_id, UUID)
    fetch = client.get_schema_by_guid if by_guid else client.get_schema
    try:
        # `serialized` asks for a Protobuf schema in compiled form. Other schema types ignore it.
        schema = fetch(str(schema_id), fmt="serialized")
        schemas = _references(client, schema, {}) | {"": schema.schema_str}
    except Exception as error:
        if by_guid and getattr(error, "http_status_code", None) == 404:
            # A 404 may mean a wrong URL, or a registry too old for GUIDs. To tell which, ask for
            # a schema by number: that raises `RegistryUnavailable` if the URL is wrong.
            with suppress(BadRecord):
                _decoder(settings, _MAX_SCHEMA_ID)
        elif getattr(error, "error_code", None) != _SCHEMA_NOT_FOUND:
            raise RegistryUnavailable(
                f"cannot get schema {schema_id} from the Schema Registry at {settings.url}: {error}"
            ) from None
        raise BadRecord("unknown_schema", f"{settings.url} has no schema {schema_id}") from None
    if schema.schema_type == "JSON":
        return bytes
    try:
        return (_protobuf if schema.schema_type == "PROTOBUF" else _avro)(schemas)
    except Exception as error:  # not `BadRecord`, which would drop every record of this schema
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

        # Retries are off: the Kafka consumer does its own, and can be stopped between them.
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


def _avro(schemas: Schemas) -> Decoder:
    import fastavro

    readers: dict[str, Any] = fastavro.read.LOGICAL_READERS
    for name in [name for name in readers if not name.endswith(_LENIENT)]:
        readers[name + _LENIENT] = partial(_read_leniently, readers[name])
    named: dict[str, Any] = {}
    *references, own = (json.loads(text, object_hook=_layout) for text in schemas.values())
    if own == "bytes":
        return bytes  # Confluent's serialisers write no length before a lone value of bytes
    for reference in references:
        fastavro.parse_schema(reference, named)
    # fastavro resolves references only inside a record, and wrapping a value in one adds no bytes.
    holder = {"type": "record", "name": "_Holder", "fields": [{"name": "value", "type": own}]}
    schema = fastavro.parse_schema(holder, named)

    def decode(payload: bytes) -> Any:
        stream = io.BytesIO(payload)
        held: Any = fastavro.schemaless_reader(stream, schema, handle_unicode_errors="replace")
        return held["value"]

    return decode


def _layout(part: dict[str, Any]) -> Any:
    """Keep only what decoding needs of an Avro schema, as fastavro is strict about the rest."""
    kept = {key: part[key] for key in part.keys() & _AVRO_LAYOUT}
    if "logicalType" in part:
        kept |= {key: part[key] for key in part.keys() & {"precision", "scale"}}
        kept["logicalType"] = f"{part['logicalType']}{_LENIENT}"
    return kept["type"] if kept.keys() == {"type"} else kept


def _read_leniently(read: Callable[..., Any], value: Any, *schemas: Any) -> Any:
    """Convert an Avro logical type, such as a time or UUID. Return an invalid value unchanged."""
    with suppress(ArithmeticError, KeyError, TypeError, ValueError):
        return read(value, *schemas)
    return value


def _as_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _protobuf(schemas: Schemas) -> Decoder:
    from google.protobuf import descriptor_pb2, descriptor_pool

    pool = descriptor_pool.DescriptorPool()
    added = set()

    def add(name: str) -> Any:
        """Add a .proto file and its imports. Google's standard files come from the library."""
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


def _decode_protobuf(file: Any, payload: bytes) -> Any:
    from confluent_kafka.schema_registry.serde import SchemaId
    from google.protobuf import message_factory

    # The payload starts by saying which of the file's messages it is. `SchemaId` reads that
    # only after a five-byte header with the schema id, so five zero bytes are put in front.
    prefix = SchemaId("PROTOBUF")
    fields = prefix.from_bytes(io.BytesIO(bytes(5) + payload)).read()
    outermost, *inner = prefix.message_indexes or [0]
    descriptor = list(file.message_types_by_name.values())[outermost]
    for index in inner:
        descriptor = descriptor.nested_types[index]
    record = _as_dict(message_factory.GetMessageClass(descriptor).FromString(fields), file.pool)
    if record.get("ts") in (0, "0", "1970-01-01T00:00:00Z"):  # the field was not set
        del record["ts"]
    return _with_bytes_as_text(record, descriptor)


def _as_dict(message: Any, pool: Any) -> Any:
    """Convert a Protobuf message, blanking out-of-range times and `Any` fields of unknown type."""
    from google.protobuf import json_format

    convert = partial(
        json_format.MessageToDict,
        always_print_fields_with_no_presence=True,  # or a field equal to 0 would be left out
        preserving_proto_field_name=True,
        descriptor_pool=pool,
    )
    with suppress(json_format.Error, TypeError, ValueError):
        return convert(message)
    if message.DESCRIPTOR.file.package == "google.protobuf":
        message.Clear()
    for field, value in message.ListFields():
        items = value.values() if isinstance(value, Mapping) else value
        for item in items if field.is_repeated else [value]:
            if hasattr(item, "ListFields"):
                _as_dict(item, pool)
    return convert(message)


def _with_bytes_as_text(record: Any, message: Any) -> Any:
    """Turn base64 back into text, in the fields of bytes that hold UTF-8."""

    def convert(value: Any, field: Any) -> Any:
        if type(value) is list:
            return [convert(item, field) for item in value]
        if field.type == field.TYPE_BYTES:
            with suppress(UnicodeDecodeError):
                return base64.b64decode(value).decode()
        return _with_bytes_as_text(value, field.message_type) if field.message_type else value

    # Protobuf's built-in types, such as Timestamp, have special JSON forms, so are left unchanged.
    if message.file.package == "google.protobuf":
        return record
    fields = message.fields_by_name
    if message.GetOptions().map_entry:
        return {key: convert(value, fields["value"]) for key, value in record.items()}
    return {key: convert(v, fields[key]) if key in fields else v for key, v in record.items()}
