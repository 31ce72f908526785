import io
import json
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps


def deep_colours(data: bytes, bounds: tuple | None) -> Image.Image | None:
    if not (bounds and data.startswith((b"\x89PNG", b"II", b"MM"))):
        return None
    import imagecodecs  # Of a deep colour, Pillow would keep only the high byte.

    samples = imagecodecs.imread(data)
    if samples.dtype == np.uint8 or samples.shape[2:] in ((), (2,)):
        return None
    colours = np.moveaxis(samples, 0, -1) if samples.shape[2] > 4 else samples
    return Image.fromarray(np.interp(colours[..., :3], bounds, (0, 255)).round().astype(np.uint8))


def pixels_of(
    file: str | io.BytesIO, height: int, width: int, channels: int, resize: str, bounds: tuple | None = None
) -> np.ndarray:
    side = max(height, width, 64)
    data = file.getvalue() if isinstance(file, io.BytesIO) else Path(file).read_bytes()
    original = deep_colours(data, bounds) or Image.open(io.BytesIO(data))
    original.draft(None, (side, side))  # Training decoded JPEGs at a reduced size too.
    layer = ImageOps.exif_transpose(original)
    if layer.mode[0] in "IF":  # Deep grey.
        black_and_white = bounds or (0, 1 if layer.mode == "F" else 65535)
        layer = Image.fromarray(np.interp(np.asarray(layer), black_and_white, (0, 255)).round())
    layer = layer.convert("RGBA")
    picture = Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")
    picture = picture.reduce(max(1, min(picture.size) // (2 * side)))
    with suppress(KeyError, ImageCms.PyCMSError):
        profile = io.BytesIO(original.info["icc_profile"])
        ImageCms.profileToProfile(picture, profile, ImageCms.createProfile("sRGB"), inPlace=True)

    scale = (min if resize == "pad" else max)(width / picture.width, height / picture.height)
    inner = [max(1, round(each * scale)) for each in picture.size] if resize == "pad" else [width, height]
    kept = (width / scale, height / scale) if resize == "crop" else picture.size
    left, top = max(0, picture.width - kept[0]) / 2, max(0, picture.height - kept[1]) / 2
    # Bicubic, first down and then across.
    picture = picture.resize((picture.width, inner[1]), box=(0, top, picture.width, picture.height - top))
    picture = picture.resize((inner[0], inner[1]), box=(left, 0, picture.width - left, inner[1]))
    frame = Image.new("RGB", (width, height), "white")
    frame.paste(picture, ((width - inner[0]) // 2, (height - inner[1]) // 2))

    stored = io.BytesIO()  # The model learnt from JPEGs of this quality.
    frame.convert("L" if channels == 1 else "RGB").save(stored, "JPEG", quality=90)
    return np.atleast_3d(np.asarray(Image.open(stored), np.float32))


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    version = json.loads(Path("version.json").read_bytes())
    model = onnxruntime.InferenceSession("model.onnx")
    height, width, channels = model.get_inputs()[0].shape[1:]
    image = version["image"]
    pixels = pixels_of("photo.jpg", height, width, channels, image["resize"], image.get("range"))
    [probabilities], *novelty = model.run(None, {"pixels": pixels[None]})  # Old versions give no novelty.
    label, score = version["classes"][probabilities.argmax()], float(probabilities.max())
    if (cut := version["threshold"]) and label == cut["label"] and score < cut["score"]:
        label = cut.get("below", "unsure")
    if cuts := version.get("thresholds"):  # A model of several labels.
        scores = dict(zip(version["classes"], probabilities.tolist(), strict=True))
        label = ";".join(name for name in scores if scores[name] >= cuts[name]) or "none"
    if (unknown := version.get("unknown")) and round(novelty[0].item(), 3) > unknown["above"]:
        label = unknown["label"]
    print(label, score)
