"""The graph turns an image as `detops detect` does, wherever its file states the orientation."""

import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from detops import serving
from detops.data.images import read_header
from tests.data.writers import png_chunk
from tests.serving.test_decoding import encoded, exif, headers_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:PIL")

JPEG, PNG = encoded("JPEG"), encoded("PNG")
ATTRIBUTE = b'<rdf:Description tiff:Orientation="6"/>'
ELEMENT = b"<tiff:Orientation>8</tiff:Orientation>"
XMP_KEYWORD, PROFILE_KEYWORD = b"XML:com.adobe.xmp\0", b"Raw profile type exif\0"
TURNED = exif(3, "<")
PROFILE = b"\nexif\n%8d\n%s\n" % (len(TURNED), TURNED.hex("\n", -36).encode())


def segment(content, marker=b"\xff\xe1"):
    return marker + struct.pack(">H", len(content) + 2) + content


def xmp(text):
    return segment(b"http://ns.adobe.com/xap/1.0/\0" + text)


def jpeg(*segments):
    return JPEG[:20] + b"".join(segments) + JPEG[20:]


def png(*chunks, at=33):
    return PNG[:at] + b"".join(map(png_chunk, chunks)) + PNG[at:]


def directory(*entries, tail=b"", endian=">"):
    """EXIF data of `(tag, type, count, value)` entries. `tail` follows them."""
    table = b"".join(struct.pack(f"{endian}HHI4s", *entry) for entry in entries)
    start = {">": b"MM\0*", "<": b"II*\0"}[endian] + struct.pack(f"{endian}IH", 8, len(entries))
    return segment(b"Exif\0\0" + start + table + tail)


CASES = {
    "attribute": (jpeg(xmp(ATTRIBUTE)), 6),
    "element": (jpeg(xmp(ELEMENT)), 8),
    "first value": (
        jpeg(xmp(b"tiff:Orientation='2' \xff tiff:Orientation>x" + ELEMENT + ATTRIBUTE)),
        8,
    ),
    "value out of range": (jpeg(xmp(b'tiff:Orientation="9"' + ELEMENT)), 1),
    "last packet": (jpeg(xmp(ELEMENT), xmp(ATTRIBUTE)), 6),
    "in a comment": (jpeg(segment(ATTRIBUTE, b"\xff\xfe")), 1),
    "EXIF before XMP": (jpeg(xmp(ATTRIBUTE), segment(TURNED)), 3),
    "upright EXIF": (jpeg(segment(exif(1, ">")), xmp(ATTRIBUTE)), 1),
    "EXIF of 0": (jpeg(segment(exif(0, ">")), xmp(ATTRIBUTE)), 1),
    "EXIF without the tag": (jpeg(directory((0x10F, 2, 2, b"a")), xmp(ATTRIBUTE)), 6),
    "empty EXIF": (jpeg(segment(b"Exif\0\0"), xmp(ATTRIBUTE)), 6),
    "EXIF without a header": (jpeg(segment(TURNED[:6] + b"??" + TURNED[8:]), xmp(ELEMENT)), 1),
    "EXIF in two segments": (jpeg(segment(TURNED[:20]), segment(TURNED[:6] + TURNED[20:])), 3),
    "EXIF with two prefixes": (jpeg(segment(TURNED[:6] + TURNED)), 3),
    "a long": (jpeg(directory((0x112, 4, 1, b"\0\0\0\6"))), 6),
    "a little-endian long": (jpeg(directory((0x112, 4, 1, b"\6"), endian="<")), 6),
    "past a byte": (jpeg(directory((0x112, 3, 1, b"\1\6"))), 1),
    "a text": (jpeg(directory((0x112, 2, 2, b"\6")), xmp(ELEMENT)), 1),
    "a float": (jpeg(directory((0x112, 11, 1, struct.pack(">f", 6)))), 1),
    "values apart": (jpeg(directory((0x112, 3, 3, b"\0\0\0\x16"), tail=b"\0\7" + bytes(4))), 7),
    "after a bad offset": (jpeg(directory((0x10F, 2, 9, b"\1"), (0x112, 3, 1, b"\0\6"))), 1),
    "many segments": (jpeg(segment(b"", b"\xff\xfe") * 200, segment(TURNED)), 3),
    "padding": (jpeg(b"\xff" * 3000, segment(TURNED)), 3),
    "junk": (jpeg(b"junk\xff\0" * 400, segment(TURNED)), 3),
    "a marker alone": (jpeg(b"\xff\xd0", segment(TURNED)), 3),
    "in a second image": (JPEG + jpeg(segment(TURNED)), 1),
    "iTXt": (png(b"iTXt" + XMP_KEYWORD + b"\0\0en\0\0" + ATTRIBUTE), 6),
    "compressed iTXt": (png(b"iTXt" + XMP_KEYWORD + b"\1\0en\0x\0" + zlib.compress(ELEMENT)), 8),
    "tEXt": (png(b"tEXt" + XMP_KEYWORD + ELEMENT), 8),
    "zTXt": (png(b"zTXt" + XMP_KEYWORD + b"\0" + zlib.compress(ELEMENT) + b"more"), 8),
    "damaged zTXt": (png(b"zTXt" + XMP_KEYWORD + b"\0" + ELEMENT), 1),
    "another keyword": (png(b"tEXtComment\0" + ELEMENT), 1),
    "eXIf before XMP": (png(b"tEXt" + XMP_KEYWORD + ELEMENT, b"eXIf" + TURNED[6:]), 3),
    "eXIf with a prefix": (png(b"eXIf" + TURNED), 3),
    "last eXIf": (png(b"eXIf" + TURNED[6:], b"eXIf" + exif(5, ">")[6:]), 5),
    "eXIf after the pixels": (png(b"eXIf" + TURNED[6:], at=-12), 1),
    "EXIF as a text": (png(b"tEXtexif\0" + TURNED), 3),
    "profile": (png(b"tEXt" + PROFILE_KEYWORD + PROFILE), 3),
    "compressed profile": (png(b"zTXt" + PROFILE_KEYWORD + b"\0" + zlib.compress(PROFILE)), 3),
    "damaged profile": (png(b"tEXt" + PROFILE_KEYWORD + PROFILE + b"zz"), 1),
    "eXIf before a profile": (png(b"eXIf" + exif(5, ">"), b"tEXt" + PROFILE_KEYWORD + PROFILE), 5),
    "many chunks": (png(*[b"tEXta\0b"] * 200, b"eXIf" + TURNED[6:]), 3),
}


def in_the_graph(files):
    return [n if 1 <= n <= 8 else 1 for n in headers_of(files)[0].numpy()]


def in_detect(file, folder):
    (folder / "image").write_bytes(file)
    return read_header(folder / "image").orientation


@pytest.mark.parametrize(("file", "orientation"), CASES.values(), ids=CASES)
def test_orientation(file, orientation, tmp_path):
    assert in_the_graph([file]) == [in_detect(file, tmp_path)] == [orientation]


@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("rounds", [1, pytest.param(30, marks=pytest.mark.sweep)])
def test_damaged_exif(endian, rounds, tmp_path):
    whole, rng = exif(6, endian), np.random.default_rng(0)
    places = list(range(6, len(whole)))
    cut_short = [whole[:n] for n in places]
    changed = [whole[:n] + bytes([rng.integers(40)]) + whole[n + 1 :] for n in places * rounds]
    files = [jpeg(segment(data), xmp(ELEMENT)) for data in cut_short + changed]
    assert in_the_graph(files) == [in_detect(file, tmp_path) for file in files]


def test_photo_with_a_preview(tmp_path):
    image = Image.open(io.BytesIO(JPEG))
    image.save(file := io.BytesIO(), "MPO", save_all=True, append_images=[image], xmp=ELEMENT)
    assert in_the_graph([file.getvalue()]) == [in_detect(file.getvalue(), tmp_path)] == [8]


def test_header_past_the_limit_is_refused_rather_than_left_unturned():
    def with_chunks(count):  # IHDR and IDAT among them
        return png(*[b"tEXta\0b"] * (count - 3), b"eXIf" + TURNED)

    orientations, problems = headers_of([with_chunks(serving.MAX_BLOCKS + n) for n in (0, 1)])
    assert orientations[0] == 3 and problems[0] == ""
    assert f"limit of {serving.MAX_BLOCKS} segments or chunks" in problems[1].numpy().decode()
