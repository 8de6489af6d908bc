"""Takes XTC2 files apart and puts them together again, so that tests can plant faults."""

import struct
from dataclasses import dataclass, field

PARENT, SHAPES_DATA, SHAPES, DATA, NAMES = range(5)
CONFIGURE, UNCONFIGURE, BEGIN_RUN, END_RUN, BEGIN_STEP, END_STEP, ENABLE, DISABLE, SLOW_UPDATE = range(2, 11)
L1_ACCEPT = 12
U8, U16, U32, U64, I8, I16, I32, I64, F32, F64, CHARSTR = range(11)
OFFSETS_ID = 0xFFFFE
FIRST_CHUNK = "beamrig-r0001-s000-c000.xtc2"
SMALLDATA = "smalldata/beamrig-r0001-s000-c000.smd.xtc2"


@dataclass
class Container:
    type: int
    source: int = 0
    damage: int = 0
    payload: bytearray = field(default_factory=bytearray)
    children: list = field(default_factory=list)

    def __bytes__(self):
        body = b"".join(map(bytes, self.children)) + self.payload
        return struct.pack("<IHHI", self.source, self.damage, self.type, 12 + len(body)) + body

    def child(self, kind):
        return next(child for child in self.children if child.type == kind)

    @property
    def data(self):
        return self.child(DATA).payload


@dataclass
class Datagram:
    timestamp: int
    env: int
    root: Container

    def __bytes__(self):
        return struct.pack("<QI", self.timestamp, self.env) + bytes(self.root)

    @property
    def transition(self):
        return self.env >> 24 & 15

    @property
    def blocks(self):
        return [child for child in self.root.children if child.type == SHAPES_DATA]


def datagram(transition, timestamp, *children):
    return Datagram(timestamp, transition << 24 | 1, Container(PARENT, children=list(children)))


def names(names_id, detector, algorithm, fields, segment=0, detector_type=None, version=0):
    """`fields` are (name, type, rank)."""
    texts = (text.encode() for text in (detector_type or detector, detector, "", algorithm))
    arrays = sum(rank > 0 for *_, rank in fields)
    payload = struct.pack("<I256s256s256s256sII", arrays, *texts, version, segment)
    payload += b"".join(struct.pack("<260x256sII", name.encode(), kind, rank) for name, kind, rank in fields)
    return Container(NAMES, names_id, payload=bytearray(payload))


def block(names_id, data, *shapes):
    dimensions = b"".join(struct.pack("<5I", *shape, *[0] * (5 - len(shape))) for shape in shapes)
    children = [Container(SHAPES, payload=bytearray(dimensions)), Container(DATA, payload=bytearray(data))]
    return Container(SHAPES_DATA, names_id, children=children)


def nested(container, depth):
    for _ in range(depth):
        container = Container(PARENT, children=[container])
    return container


def read_container(data, at):
    source, damage, kind, extent = struct.unpack_from("<IHHI", data, at)
    container = Container(kind, source, damage)
    inner, end = at + 12, at + extent
    while kind in (PARENT, SHAPES_DATA) and inner < end:
        child, inner = read_container(data, inner)
        container.children.append(child)
    container.payload = bytearray(data[inner:end])
    return container, end


def read(path):
    data, at, datagrams = path.read_bytes(), 0, []
    while at < len(data):
        timestamp, env = struct.unpack_from("<QI", data, at)
        root, at = read_container(data, at + 12)
        datagrams.append(Datagram(timestamp, env, root))
    return datagrams


def write(path, datagrams):
    path.write_bytes(b"".join(map(bytes, datagrams)))
    return path


def events(datagrams):
    return [item for item in datagrams if item.transition == L1_ACCEPT]


def first(datagrams, transition):
    return next(item for item in datagrams if item.transition == transition)


def declarations(configure):
    """NamesId -> (algorithm, segment)."""
    return {
        child.source: (child.payload[772:1028].split(b"\0")[0].decode(), child.payload[1032])
        for child in configure.root.children
        if child.type == NAMES
    }


def smalldata_of(datagrams):
    offsets = names(OFFSETS_ID, "smdinfo", "offsetAlg", [("intOffset", U64, 0), ("intDgramSize", U64, 0)])
    small, at = [], 0
    for item in datagrams:
        size, root = len(bytes(item)), item.root
        if item.transition == CONFIGURE:
            root = Container(PARENT, root.source, root.damage, children=[*root.children, offsets])
        if item.transition == L1_ACCEPT:
            root = Container(PARENT, children=[block(OFFSETS_ID, struct.pack("<QQ", at, size))])
        small.append(Datagram(item.timestamp, item.env, root))
        at += size
    return small


def write_stream(folder, datagrams, stream=0):
    """A single chunk, with the smalldata that fits it."""
    write(folder / FIRST_CHUNK.replace("s000", f"s{stream:03}"), datagrams)
    write(folder / SMALLDATA.replace("s000", f"s{stream:03}"), smalldata_of(datagrams))


def split_by_panel(datagrams, panels):
    """One list of datagrams for each panel, as separate writers would make them."""
    segments = {names_id: segment for names_id, (_, segment) in declarations(datagrams[0]).items()}

    def part(item, panel):
        children = [child for child in item.root.children if segments[child.source] == panel]
        return Datagram(item.timestamp, item.env, Container(PARENT, children=children))

    return [[part(item, panel) for item in datagrams] for panel in range(panels)]
