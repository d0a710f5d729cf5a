"""A format plugin written for the first release, which must keep working unchanged.

Do not adapt it to later code. A file is MAGIC and then the bytes 0 to 23, and every variable is
those bytes as a 4 by 6 array, each through another kind of source. `NAME.toy` may have a
`NAME.extra` beside it, and a folder stands for its `main.toy`.
"""

import numpy as np

from ckptlens.checkpoint import CorruptCheckpoint, UnsupportedFeature
from ckptlens.checkpoint.plugin import (
    Check,
    Contents,
    Converted,
    Decoded,
    DType,
    Format,
    Gridded,
    Group,
    LazyList,
    Packed,
    Source,
    Strided,
    Target,
    Tile,
    Tiled,
    Variable,
    unreadable,
)

MAGIC = b"TOY1"
SHAPE = (4, 6)
BYTE = DType.named("uint8")
FLOAT = DType.named("float32")
events = []


class Rows(Source):
    def __init__(self, blob):
        super().__init__(SHAPE, BYTE)
        self._io = blob

    @property
    def grain(self):
        return 1, 6

    def read_into(self, region, out):
        for place, row in enumerate(region[0]):
            out[place] = np.frombuffer(self._io.read(6 * row, 6), "uint8")[region[1]]


class Toy(Format):
    name = "toy"
    suffixes = (".toy",)

    def sniff(self, file: Target):
        return file.head.startswith(MAGIC)

    def find(self, folder):
        return folder.child("main.toy") if folder.has_file("main.toy") else None

    def redirect(self, target):
        stem = target.name.removesuffix(".extra")
        return target.sibling(f"{stem}.toy") if stem != target.name else None

    def groups(self, folder):
        stems = [name[:-6] for name in folder.entries or () if name.endswith(".extra")]
        return [Group(folder.child(f"{stem}.toy"), [f"{stem}.extra"]) for stem in stems]

    def open(self, target):
        url, is_local = target.url, target.blob.is_local
        blob = target.blob.window(len(MAGIC), 24)

        def two_rows(first):
            return Strided(blob, 6 * first, (2, 6), BYTE)

        def lazy():
            events.append("built")
            return Rows(blob)

        def check_length():
            if target.blob.size > len(MAGIC) + 24:
                raise CorruptCheckpoint(f"{url}: has bytes to spare.")
            return False

        tiles = [Tile((0, 0), (2, 6), two_rows(0)), Tile((2, 0), (2, 6), lambda: two_rows(2))]
        sources = {
            "strided": Strided(blob, 0, SHAPE, BYTE, strides=(6, 1), big_endian=True),
            "packed": Packed(blob, 0, SHAPE, BYTE.packed(2, 2), lambda blocks: blocks),
            "tiled": Tiled(SHAPE, BYTE, tiles, url, is_local=is_local),
            "gridded": Gridded(
                SHAPE, BYTE, (2, 6), lambda at: two_rows(2 * at[0]), url, fill=0, is_local=is_local
            ),
            "decoded": Decoded(SHAPE, BYTE, lambda: np.frombuffer(blob.read(), "uint8"), url),
            "converted": Converted(Rows(blob), FLOAT, lambda values: values.astype("float32")),
            "own": Rows(blob),
        }
        stem = target.name.removesuffix(".toy")
        variables = [Variable(f"{stem}.{key}", SHAPE, x.dtype, x) for key, x in sources.items()]
        variables.append(Variable(f"{stem}.lazy", SHAPE, BYTE, lazy))
        if stem == "sealed":
            refusal = unreadable(UnsupportedFeature(f"{url}: it is encrypted."))
            variables.append(Variable("secret", (3,), BYTE, refusal, 99))
        return Contents(
            variables,
            {url: target.blob.size},
            lambda: {"words": LazyList(2, "words", lambda: ["a", "b"], url)},
            [CorruptCheckpoint(f"{url}: a part is lost.")] if stem == "torn" else [],
            ["It is a toy."],
            [Check("its length", check_length)],
            "toy-1",
            lambda: events.append("closed"),
        )
