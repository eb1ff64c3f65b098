"""Decoding against Pillow, and resizing against torchvision."""

import io
import random
import struct
import zlib

import numpy as np
import pytest
import skimage.data
from data_support import ROOT, DataError, load, port
from PIL import Image, ImageOps
from torchvision import transforms

PHOTO = Image.fromarray(skimage.data.chelsea()).resize((101, 67))
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
IMAGENET = ROOT.parent / "shared/imagenet"


def decode(path, channels=3):
    return load(path, port("x", "uint8", 1, -1, -1, channels), preprocess={}).x[0]


def encode(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return stream.getvalue()


def photo_as(mode):
    image = PHOTO.convert(mode)
    ramp = Image.linear_gradient("L").resize(PHOTO.size)
    if mode in ("RGBA", "LA", "CMYK"):
        return Image.merge(mode, [*image.split()[:-1], ramp])
    return image


@pytest.fixture
def file(tmp_path):
    """Its extension is upper-case, and wrong for most contents."""
    return tmp_path / "picture.JPG"


def assert_decodes_like_pillow(file):
    with Image.open(file) as image:
        upright = ImageOps.exif_transpose(image)
    np.testing.assert_array_equal(decode(file), upright.convert("RGB"))
    np.testing.assert_array_equal(decode(file, channels=1)[..., 0], upright.convert("L"))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *[("JPEG", mode, {}) for mode in ("RGB", "L", "CMYK")],
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 1, "restart_marker_rows": 1}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        *[("PNG", mode, {}) for mode in ("RGB", "RGBA", "L", "LA", "P", "1")],
        ("PNG", "P", {"transparency": 0}),
        ("PNG", "L", {"transparency": 100}),
        ("WEBP", "RGB", {}),
        ("WEBP", "RGBA", {}),
        ("WEBP", "RGBA", {"lossless": True}),
        ("WEBP", "RGB", {"save_all": True, "append_images": [ImageOps.flip(PHOTO)]}),
        *[("BMP", mode, {}) for mode in ("RGB", "RGBA", "L", "P", "1")],
    ],
)
def test_decodes_like_pillow(file, kind, mode, options):
    file.write_bytes(encode(photo_as(mode), kind, **options))
    assert_decodes_like_pillow(file)


def test_ycck(file):
    data = bytearray(encode(photo_as("CMYK"), "JPEG"))
    data[data.index(b"Adobe") + 11] = 2
    file.write_bytes(data)
    assert_decodes_like_pillow(file)


def test_16_bit_grey_is_scaled(file):
    grey = np.asarray(PHOTO.convert("L"))
    file.write_bytes(encode(Image.fromarray(grey.astype(np.uint16) * 257), "PNG"))
    np.testing.assert_array_equal(decode(file), np.stack([grey] * 3, axis=-1))


def test_interlaced_16_bit_png(file):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rgba = np.random.default_rng(0).integers(0, 65536, (9, 9, 4)).astype(">u2")
    passes = [
        (0, 8, 0, 8),
        (0, 8, 4, 8),
        (4, 8, 0, 4),
        (0, 4, 2, 4),
        (2, 4, 0, 2),
        (0, 2, 1, 2),
        (1, 2, 0, 1),
    ]
    rows = b"".join(b"\0" + row.tobytes() for y, dy, x, dx in passes for row in rgba[y::dy, x::dx])
    chunks = [b"IHDR" + struct.pack(">II5B", 9, 9, 16, 6, 0, 0, 1), b"IDAT" + zlib.compress(rows), b"IEND"]
    file.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks)))
    assert_decodes_like_pillow(file)


def bmp(width, height, bits, compression, extra, pixels):
    header = struct.pack("<IiiHHI20x", 40, width, height, 1, bits, compression) + extra
    return b"BM" + struct.pack("<I4xI", 14 + len(header) + len(pixels), 14 + len(header)) + header + pixels


NOISE = random.Random(0).randbytes(1024)


@pytest.mark.parametrize(
    "data",
    [
        bmp(5, -3, 24, 0, b"", NOISE[:48]),
        bmp(5, 3, 16, 0, b"", NOISE[:36]),
        bmp(5, 3, 16, 3, struct.pack("<III", 0xF800, 0x7E0, 0x1F), NOISE[:36]),
        bmp(5, 3, 32, 3, struct.pack("<III", 0xFF000000, 0xFF0000, 0xFF00), NOISE[:60]),
        bmp(5, 3, 4, 0, NOISE[:64], NOISE[:12]),
        bmp(5, 2, 8, 1, NOISE, bytes([2, 9, 0, 3, 4, 5, 6, 0, 0, 0, 5, 7, 0, 1])),
        bmp(7, 2, 4, 2, NOISE[:64], bytes([3, 0x9A, 0, 4, 0x45, 0x67, 0, 0, 7, 0x12, 0, 1])),
    ],
    ids=["top-down", "555", "565", "masks", "4-bit", "runs-of-8", "runs-of-4"],
)
def test_rarer_bmp(file, data):
    file.write_bytes(data)
    assert_decodes_like_pillow(file)


@pytest.mark.parametrize(
    ("kind", "orientation"), [*[("JPEG", n) for n in range(10)], ("PNG", 6), ("WEBP", 8)]
)
def test_exif_orientation_is_applied(file, kind, orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    file.write_bytes(encode(PHOTO, kind, exif=exif))
    assert_decodes_like_pillow(file)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.replace(b"\xff\xc4", b"junk\xff\xc4", 1),
        lambda data: data[:-2] + bytes(40) + data[-2:],
        lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
        lambda data: data + b"a phone's trailer",
    ],
)
def test_harmless_jpeg_flaws_pass(file, change):
    file.write_bytes(change(encode(PHOTO, "JPEG")))
    assert_decodes_like_pillow(file)


@pytest.mark.parametrize(
    ("kind", "options"),
    [("JPEG", {}), ("JPEG", {"progressive": True}), ("PNG", {}), ("WEBP", {}), ("BMP", {})],
)
def test_truncated_image_is_refused(file, kind, options):
    data = encode(PHOTO, kind, **options)
    for size in (30, len(data) // 2, len(data) - 20):
        file.write_bytes(data[:size])
        with pytest.raises(DataError, match=r"picture\.JPG.*cut short"):
            decode(file)


def test_truncated_jpeg_with_an_end_marker_is_refused(file):
    file.write_bytes(encode(PHOTO, "JPEG")[:-300] + b"\xff\xd9")
    with pytest.raises(DataError, match=r"picture\.JPG.*premature end"):
        decode(file)


@pytest.mark.parametrize("kind", ["GIF", "TIFF"])
def test_other_formats_are_not_passed_over(tmp_path, kind):
    PHOTO.save(tmp_path / "a.png")
    PHOTO.save(tmp_path / "b", kind)
    with pytest.raises(DataError, match=f"/b': {kind} is not supported"):
        decode(tmp_path)


def torchvision_pipeline(resize, crop, interpolation):
    steps = [transforms.Resize(resize, transforms.InterpolationMode(interpolation))]
    steps += [transforms.CenterCrop(crop)] if crop else []
    return transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(MEAN, STD)])


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
@pytest.mark.parametrize(
    ("resize", "crop"), [([47], [41, 41]), ([48], [32, 45]), ([20], [33, 26]), ([30, 50], None)]
)
def test_resizes_like_torchvision(tmp_path, resize, crop, interpolation):
    generator = np.random.default_rng(0)
    sizes = [(1, 1), (48, 48), (47, 96), (96, 120), (700, 9), *generator.integers(2, 300, (10, 2))]
    images = [Image.fromarray(generator.integers(0, 256, (*size, 3), np.uint8)) for size in sizes] + [PHOTO]
    for index, image in enumerate(images):
        image.save(tmp_path / f"{index:02}.bmp")
    preprocess = {"resize": resize, "interpolation": interpolation, "mean": MEAN, "std": STD}
    preprocess |= {"crop": crop} if crop else {}
    pipeline = torchvision_pipeline(resize, crop, interpolation)
    expected = np.stack([pipeline(image) for image in images])

    planar = load(tmp_path, port("x", "float32", -1, 3, -1, -1), preprocess=preprocess).x
    np.testing.assert_allclose(planar, expected, atol=1e-5)
    interleaved = load(tmp_path, port("x", "float16", -1, -1, -1, 3), preprocess=preprocess).x
    np.testing.assert_array_equal(interleaved, planar.transpose(0, 2, 3, 1).astype(np.float16), strict=True)


@pytest.mark.skipif(not IMAGENET.exists(), reason="needs ../shared/imagenet")
def test_imagenet_photographs_and_labels():
    synsets = IMAGENET / "synsets.txt"
    image = port("x", "float32", -1, 3, 224, 224)
    data = load(IMAGENET / "train", image, scores=1000, preset="imagenet", classes=synsets, limit=20)
    pipeline = torchvision_pipeline([256], [224], "bilinear")
    expected = [pipeline(Image.open(name).convert("RGB")) for name in data.names]
    np.testing.assert_allclose(data.x, np.stack(expected), atol=1e-5)
    assert data.labels == [synsets.read_text().split().index(name.split("/")[-2]) for name in data.names]
