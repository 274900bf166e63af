"""Run by a Python that has OpenTelemetry's own bindings: prints the requests in the files as JSON.

It asserts the rules that the protocol's comments give, and resolves every index.
"""

import json
import sys
from pathlib import Path

from google.protobuf.unknown_fields import UnknownFieldSet
from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)

TABLES = ["mapping", "location", "function", "string", "attribute", "stack"]
NAMES = ["name", "filename"]


def check_fields(message):
    assert not UnknownFieldSet(message), f"{type(message).__name__} has an unknown field"
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                check_fields(item)


def value_of(value):
    kind = value.WhichOneof("value")
    assert kind in ("string_value", "int_value"), "Pyroscope reads no other kind"
    return getattr(value, kind)


def unique(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key is repeated in {pairs}"
    return dict(pairs)


class Decoder:
    def __init__(self, dictionary):
        self.tables = {name: getattr(dictionary, f"{name}_table") for name in TABLES}
        self.used = {name: {0} for name in TABLES}
        (link,) = dictionary.link_table
        assert (link.trace_id, link.span_id) == (bytes(16), bytes(8))
        for name, table in self.tables.items():
            entries = [e if name == "string" else e.SerializeToString() for e in table]
            assert not entries[0], f"the first {name} is not empty"
            assert len(set(entries)) == len(entries), f"a {name} is repeated"

    def get(self, name, index):
        assert index >= 0
        self.used[name].add(index)
        return self.tables[name][index]

    def attributes(self, owner):
        found = [self.get("attribute", index) for index in owner.attribute_indices]
        return unique([(self.get("string", a.key_strindex), value_of(a.value)) for a in found])

    def frames(self, location):
        mapping = self.get("mapping", location.mapping_index)
        if location.address:
            assert mapping.memory_start <= location.address <= mapping.memory_limit
        common = self.attributes(location) | self.attributes(mapping)
        common["binary"] = self.get("string", mapping.filename_strindex)
        assert location.lines
        for line in location.lines:
            function = self.get("function", line.function_index)
            name, file = (self.get("string", getattr(function, f"{f}_strindex")) for f in NAMES)
            assert name
            yield common | {"name": name, "file": file, "line": line.line}

    def sample(self, sample):
        (value,) = sample.values
        locations = self.get("stack", sample.stack_index).location_indices
        frames = [f for index in locations for f in self.frames(self.get("location", index))]
        return {"value": value, "attributes": self.attributes(sample), "frames": frames}

    def type(self, kind):
        return "/".join(self.get("string", i) for i in (kind.type_strindex, kind.unit_strindex))

    def profile(self, profile):
        keys = {(s.stack_index, frozenset(s.attribute_indices)) for s in profile.samples}
        assert len(keys) == len(profile.samples) > 0, "samples that match are not merged"
        return {
            "type": self.type(profile.sample_type),
            "period_type": self.type(profile.period_type),
            "period": profile.period,
            "time_ns": profile.time_unix_nano,
            "duration_ns": profile.duration_nano,
            "samples": list(map(self.sample, profile.samples)),
        }


def decode(data):
    request = ExportProfilesServiceRequest.FromString(data)
    check_fields(request)
    decoder = Decoder(request.dictionary)
    for resource in request.resource_profiles:
        pairs = unique([(a.key, value_of(a.value)) for a in resource.resource.attributes])
        for scope in resource.scope_profiles:
            assert scope.scope.name == "perfcomp" and scope.scope.version
            yield from (decoder.profile(p) | {"resource": pairs} for p in scope.profiles)
    for name, table in decoder.tables.items():
        assert len(decoder.used[name]) == len(table), f"a {name} is not referred to"


if __name__ == "__main__":
    json.dump([p for path in sys.argv[1:] for p in decode(Path(path).read_bytes())], sys.stdout)
