# SPDX-License-Identifier: MIT
"""Makes list files in the formats that publishers use."""

import gzip
import ipaddress
import json
import struct

MAP, STRING, UINT16, UINT32, UINT64, ARRAY = 7, 2, 5, 6, 9, 11
RECORD_BYTES, DATA_GAP_BYTES = 3, 16
IPV4_ALIASES = ("::ffff:0:0/96", "2002::/16")


def _field(kind, size, body):
    assert size < 29
    return bytes([kind << 5 | size] if kind <= MAP else [size, kind - MAP]) + body


def _encode(value):
    """An integer is a uint32, and bytes are encoded already."""
    if isinstance(value, dict):
        return _field(MAP, len(value), b"".join(_encode(key) + _encode(item)
                                                for key, item in value.items()))
    if isinstance(value, str):
        return _field(STRING, len(value), value.encode())
    return value if isinstance(value, bytes) else _field(UINT32, 4, struct.pack(">I", value))


def mmdb(records):
    """A MaxMind DB of {network: record}, with IPv4 at ::/96 and at its usual aliases."""
    nodes, data = [[None, None]], b""

    def slot(text):
        network = ipaddress.ip_network(text)
        length = network.prefixlen + 128 - network.max_prefixlen
        *path, last = map(int, f"{int(network.network_address):0128b}"[:length])
        node = nodes[0]
        for bit in path:
            if node[bit] is None:
                node[bit] = ("node", len(nodes))
                nodes.append([None, None])
            node = nodes[node[bit][1]]
        return node, last

    def put(network, record):
        node, bit = slot(network)
        node[bit] = record

    for network, record in records.items():
        put(network, ("data", len(data)))
        data += _encode(record)
    for alias in IPV4_ALIASES:
        put(alias, slot("::/96")[0][0])

    starts = {"node": 0, "data": len(nodes) + DATA_GAP_BYTES}
    tree = b"".join((starts[record[0]] + record[1] if record else len(nodes))
                    .to_bytes(RECORD_BYTES, "big") for node in nodes for record in node)
    shorts = {"record_size": 8 * RECORD_BYTES, "ip_version": 6,
              "binary_format_major_version": 2, "binary_format_minor_version": 0}
    return tree + bytes(DATA_GAP_BYTES) + data + b"\xab\xcd\xefMaxMind.com" + _encode({
        **{key: _field(UINT16, 1, bytes([value])) for key, value in shorts.items()},
        "node_count": len(nodes), "database_type": "Test", "description": {},
        "languages": _field(ARRAY, 0, b""), "build_epoch": _field(UINT64, 1, b"\1")})


def write_example_list(folder, options):
    """Writes a list with one entry, which the `options` of a {file: ...} select."""
    path, address = folder / options["file"], "198.51.100.1"
    if ".mmdb" in path.suffixes:
        content = mmdb({address: {"country": {"iso_code": options.get("country", ["AQ"])[0]},
                                  "autonomous_system_number": options.get("asn", [1])[0]}})
    elif ".json" in path.suffixes:
        content = json.dumps({**options.get("where", {}),
                              options.get("key", "ip"): address}).encode()
    elif isinstance(options.get("column"), str):
        content = f"{options['column']}\n{address}".encode()
    else:
        before = [options.get("prefix", "-")] * (options.get("column", 1) - 1)
        content = " ".join([*before, address]).encode()
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
