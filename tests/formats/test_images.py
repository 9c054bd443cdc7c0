"""Files, images, data sets and labels."""

import base64
import bz2
import gzip
import io
import lzma
import struct
import zipfile
import zlib
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from bnnverify.formats import files
from bnnverify.formats.images import images_from_json, parse_images, read_images
from bnnverify.formats.labels import parse_labels
from bnnverify.model.errors import InputError, LimitError, UnsupportedError

GREY = np.uint8([[0, 255, 0], [255, 255, 0]])
RGB = np.stack([GREY, 255 - GREY, GREY // 5], axis=-1)


def saved(save, *arguments, **options):
    save(file := io.BytesIO(), *arguments, **options)
    return file.getvalue()


def png(pixels, mode=None, **options):
    image = Image.fromarray(pixels)
    image = image.quantize() if mode == "P" else image.convert(mode)
    return saved(image.save, "PNG", **options)


def raw_png(width, height, depth, color, rows):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, color, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def idx(array, code=8):
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def in_json(data):
    return {"base64": base64.encodebytes(data).decode()}


def brief(value):
    return repr(value)[:20] if isinstance(value, bytes) else None


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_decompression_is_whole_and_limited(module):
    data = module.compress(bytes(5000))
    assert files.decompress(data + data) == bytes(10_000)
    with pytest.raises(LimitError, match="unpacks to more"):
        files.decompress(data, limit=4999)
    with pytest.raises(InputError, match="truncated"):
        files.decompress(data[:-3])


def test_a_file_that_cannot_be_read_is_named(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="absent: No such file"):
        files.read_bytes(tmp_path / "absent")
    (path := tmp_path / "text").write_bytes("é".encode("utf-16"))
    with pytest.raises(InputError, match="text: byte 0 is not UTF-8"):
        files.read_text(path)
    monkeypatch.setattr(files, "MAX_FILE", 3)
    with pytest.raises(LimitError, match="larger than the limit"):
        files.read_bytes(path)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        *((png(GREY, mode), GREY) for mode in ("L", "1", "LA", "P")),
        *((png(RGB, mode), RGB) for mode in ("RGB", "RGBA", "P")),
        (raw_png(2, 1, 4, 0, b"\0\x1f"), np.uint8([[17, 255]])),
        (saved(Image.fromarray(RGB).save, "PPM"), RGB),
        (saved(Image.new("L", (3, 2), 128).save, "JPEG"), np.full((2, 3), 128, np.uint8)),
        (saved(np.save, np.asfortranarray(RGB)), RGB),
        (saved(np.save, GREY.astype(">f4")), GREY.astype(np.float32)),
        (gzip.compress(idx(RGB), mtime=0), RGB),
        (idx(GREY.astype(">f8"), 14), GREY.astype(float)),
        (b"\xef\xbb\xbf[[0, 255, 0],\r\n [255, 255, 0]]", GREY.astype(float)),
    ],
    ids=brief,
)
def test_each_format_gives_the_exact_pixels(data, expected):
    for images in (parse_images(data), images_from_json(in_json(data))):
        assert images.pixels.dtype == expected.dtype and images.pixels.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        (png(np.dstack([RGB, GREY])), UnsupportedError, "transparent"),
        (png(GREY, transparency=0), UnsupportedError, "transparent"),
        (png(GREY.astype(np.uint16)), UnsupportedError, "not 8-bit"),
        (raw_png(1, 1, 16, 2, bytes(7)), UnsupportedError, "not 8-bit"),
        (b"P5 1 1 100 \x21", UnsupportedError, "not 8-bit"),
        (saved(Image.new("CMYK", (1, 1)).save, "JPEG"), UnsupportedError, "not 8-bit"),
        (png(GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)]), UnsupportedError, "animated"),
        (raw_png(100_000, 100_000, 8, 0, b""), LimitError, "100000×100000 pixels"),
        (png(RGB)[:50], InputError, "damaged or truncated"),
        (saved(np.save, np.array([{}])), InputError, "plain numbers"),
        (saved(np.save, np.array([1j])), InputError, "plain numbers"),
        (saved(np.save, GREY)[:-1], InputError, "takes 6 bytes, not 5"),
        (b"\0\0\x08\x02" + b"\xff" * 8, InputError, "truncated"),
        (saved(np.savez, a=GREY, b=GREY), InputError, r"\['a', 'b'\]"),
        (saved(np.savez, images=GREY, labels=[0.5, 1]), InputError, "labels: label 0 is 0.5"),
        (saved(np.savez, images=GREY)[:-9], InputError, "zip archive is damaged"),
        (b"[[1, 2], [3]]", InputError, r"entry \[1\] has 1 values"),
        (b"[[[[[[1]]]]]]", LimitError, "nested deeper"),
        (b'["1/0"]', InputError, r"entry \[0\]"),
        (b'{"base64": "*"}', InputError, "base64: "),
        (b'{"path": "image.png"}', InputError, "one field"),
        (b"GIF89a", InputError, "not a PNG"),
    ],
    ids=brief,
)
def test_what_has_no_exact_reading_is_refused(data, error, message):
    with pytest.raises(error, match=message):
        parse_images(data)


def test_an_archive_unpacks_within_the_limit(monkeypatch):
    monkeypatch.setattr(files, "MAX_UNPACKED", 10_000)
    with pytest.raises(LimitError):
        parse_images(saved(np.savez_compressed, images=np.zeros(10_000)))
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("images.npy", saved(np.save, GREY))
    with pytest.raises(InputError, match="stored or deflated"):
        parse_images(file.getvalue())


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": RGB, "labels": [3, 1]},
        {"X": RGB, "y": np.eye(4)[[3, 1]]},
        {"x_train": GREY, "y_train": [0, 0], "x_test": RGB, "y_test": [[3], [1]]},
        {"digits": RGB, "labels": [3.0, 1.0]},
    ],
)
def test_a_data_set_is_found_under_the_usual_names(arrays):
    images = parse_images(saved(np.savez, **arrays))
    assert images.pixels.tolist() == RGB.tolist() and images.labels.tolist() == [3, 1]


def test_json_pixels_may_be_fractions():
    assert images_from_json([["1/3", 0.1]]).pixels.tolist() == [[Fraction(1, 3), Fraction(0.1)]]


def test_a_list_of_files_is_a_data_set_of_one_kind():
    assert images_from_json([in_json(png(GREY))] * 2).pixels.tolist() == [GREY.tolist()] * 2
    with pytest.raises(InputError, match="only one of image 0 and image 1 is 8-bit"):
        images_from_json([in_json(png(GREY)), GREY.tolist()])
    with pytest.raises(InputError, match=r"image 1 has shape \[3, 2\]"):
        images_from_json([in_json(png(GREY)), in_json(png(GREY.T))])


def test_a_folder_is_read_in_natural_order_and_labelled_by_name(tmp_path):
    with pytest.raises(InputError, match="holds no PNG"):
        read_images(tmp_path)
    for number, name in enumerate(["d2.png", "D9.PNG", "d10.png", "._d2.png"]):
        (tmp_path / name).write_bytes(png(np.uint8([[number]])))
    (table := tmp_path / "labels.csv").write_text("Filename;Width;ClassId\nd10.png;1;7\nx/d2.png;1;5\nD9.PNG;1;6\n")
    images = read_images(tmp_path, table)
    assert images.names == ["d2.png", "D9.PNG", "d10.png"]
    assert (images.pixels.ravel().tolist(), images.labels.tolist()) == ([0, 1, 2], [5, 6, 7])
    table.write_text("d2.png,5\nd10.png,7\n")
    with pytest.raises(InputError, match=r"labels.csv: there is no label for D9\.PNG"):
        read_images(tmp_path, table)
    (tmp_path / "d11.bmp").touch()
    with pytest.raises(UnsupportedError, match=r"d11\.bmp"):
        read_images(tmp_path)


@pytest.mark.parametrize(
    "data",
    [
        b"7\n-1\n0",
        b"\xef\xbb\xbf7\r\n\r\n-1\r\n0\r\n\r\n",
        b"7 -1  0\n",
        b"7, -1, 0",
        b"[7, -1, 0]",
        b"# from savetxt\n7.000e+00\n-1.000e+00\n0.000e+00\n",
        b'"Label"\n7\n-1\n0\n',
        b"sep=;\nTest set\nid;label\n0;7\n1;-1\n2;0\n",
        b",label\n0,7\n1,-1\n2,0\n",
        b"id\tclass\t\n5\t7\t\n6\t-1\t\n7\t0\t\n",
        b'text,label\n"a\tb",7\nc\td,-1\n"two\nlines",0\n',
        b'label,text\n7,<b class="x">a&amp;b</b>\n-1,"<i style=""a;b"">,</i>"\n0,\xe2\x80\xa8\x0c.\n',
        b"text;label\n# 1;7\na, b;-1\nc, d;0\n",
        saved(np.save, np.int8([7, -1, 0])),
        gzip.compress(idx(np.int8([7, -1, 0]), 9), mtime=0),
    ],
    ids=brief,
)
def test_labels_are_read_as_people_save_them(data):
    assert parse_labels(data).tolist() == [7, -1, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\n", "no labels"),
        (b"id,label\n", "no labels"),
        (b"7\n#N/A\n", "line 2: '#N/A'"),
        (b"7\nseven\n", "line 2: 'seven'"),
        (b"0,7\n1,2\n", 'headed "label"'),
        (b"id,label\n0,7\n1,\n", "line 3: ''"),
        (b"id,label\n0,7\n1\n", "line 3 has 1 cells"),
    ],
)
def test_ambiguous_labels_are_refused(data, message):
    with pytest.raises(InputError, match=message):
        parse_labels(data)
