"""Reads a model's own `inference.yml` or `infer_cfg.yml`, in the dialects of PaddleOCR, PaddleClas and PaddleDetection.

Each of their steps is a method below, whose signature says which arguments it may have.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import yaml
from pydantic import Field, ValidationError, validate_call

from batchinfer.errors import Refused, nearest
from batchinfer.storage import Location
from batchinfer.tasks.options import TaskName
from batchinfer.tasks.vision import FILE_NAMES
from batchinfer.tasks.vision.settings import LINE_WIDTHS, Deviation, Mean, Pixels, Scale, Side, Sides
from batchinfer.tasks.vision.transforms import Crop, Pad, PadBlank, Resize, ResizeShort, Transform

_NULLS = ("", "~", "null", "Null", "NULL", "None")
_BY_CODE = ("nearest", "linear", "cubic", "area", "lanczos")
_BY_NAME = {"bilinear": "linear", "bicubic": "cubic", "box": "area", "lanczos4": "lanczos"}
_IMAGENET = Pixels()
# Every value stays text, so the labels `no`, `007` and `~` stay what they are. The C loader is ten times faster.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


@dataclass
class OwnSteps:
    """What a model's yml says. `settings` has the keys that users can set too."""

    file: str = ""
    task: TaskName | None = None
    steps: list[Transform] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    labels: list[str] | None = None


def read_own_steps(folder: Location) -> OwnSteps:
    """Empty for a folder with no such file."""
    file = next((folder / name for name in FILE_NAMES if (folder / name).is_file()), None)
    if file is None:
        return OwnSteps()
    try:
        content = yaml.load(file.read_text(), _LOADER)
    except (OSError, UnicodeDecodeError, yaml.YAMLError) as error:
        raise Refused(f"Cannot read {file} as YAML in UTF-8: {error}") from None
    reader = _Reader(OwnSteps(str(file)))
    try:
        if "Preprocess" in content:
            reader.read_detection(content)
        elif "PreProcess" in content:
            reader.read_transforms(content)
        else:
            raise Refused(f"{file} has no steps, under PreProcess or Preprocess. Remove it, and choose a --task.")
    except (AttributeError, KeyError, TypeError) as error:
        raise Refused(f"{file} is not laid out as Paddle's exporters write it ({error!r}).") from None
    if (
        reader.own.task != "text_recognition"
        and "scale" not in reader.own.settings
        and "height" not in reader.own.settings
    ):
        reader.own.settings.update(scale=1, mean=0, std=1)
    return reader.own


class _Reader:
    def __init__(self, own: OwnSteps) -> None:
        self.own = own

    def read_detection(self, content: Mapping[str, Any]) -> None:
        known: dict[str, Callable[..., None]] = {
            "Resize": self.resize,
            "LetterBoxResize": self.letter_box,
            "NormalizeImage": self.normalize_detection,
            "Permute": self.nothing,
            "PadStride": self.pad_stride,
            "Pad": self.pad,
        }
        for step in content["Preprocess"]:
            self._call(known, step["type"], {key: value for key, value in step.items() if key != "type"})
        rest = {key: content[key] for key in ("label_list", "draw_threshold") if key in content}
        self._call({"the file": self.objects}, "the file", rest)
        for key in ("layout_nms", "layout_unclip_ratio", "layout_merge_bboxes_mode", "tracker"):
            if content.get(key, "") not in (*_NULLS, "false", "False"):
                raise self._unknown(key, [])

    def read_transforms(self, content: Mapping[str, Any]) -> None:
        known: dict[str, Callable[..., None]] = {
            "DecodeImage": self.decode,
            "DetResizeForTest": self.resize_page,
            "RecResizeImg": self.resize_line,
            "ClsResizeImg": self.resize_short_line,
            "ResizeImage": self.resize_photo,
            "CropImage": self.crop,
            "NormalizeImage": self.normalize,
            "ToCHWImage": self.nothing,
        }
        for step in content["PreProcess"]["transform_ops"]:
            for name, arguments in step.items() if isinstance(step, Mapping) else [(step, "")]:
                if name != "KeepKeys" and not name.endswith("LabelEncode"):
                    self._call(known, name, arguments)
        known = {
            "DBPostProcess": self.outlines,
            "CTCLabelDecode": self.ctc,
            "Topk": self.top,
            "ClsPostProcess": self.top,
        }
        after = {} if content.get("PostProcess", "") in _NULLS else {**content["PostProcess"]}
        named = {after.pop("name"): after} if "name" in after else after
        for name, arguments in named.items():
            if name not in ("main_indicator", "SavePreLabel"):
                self._call(known, name, arguments)

    def _call(self, known: Mapping[str, Callable[..., None]], name: str, arguments: Any) -> None:
        if name not in known:
            raise self._unknown(name, list(known))
        given = {} if arguments in _NULLS else {key: value for key, value in arguments.items() if value not in _NULLS}
        try:
            validate_call(known[name])(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise Refused(f"{self.own.file}: {first['loc'][0]!r} of {name} cannot be used: {first['msg']}.") from None

    def _unknown(self, name: str, known: list[str]) -> Refused:
        return Refused(
            f"{self.own.file} has the step {name!r}, which batchinfer does not know.{nearest(name, known)} "
            "Do that work in your own preprocess and postprocess steps, and bind the model with --feed."
        )

    def _add(self, step: Transform) -> None:
        if self.own.steps and isinstance(self.own.steps[-1], PadBlank) and not isinstance(step, PadBlank):
            raise Refused(f"{self.own.file} changes the image after padding it with zeros, which is not supported.")
        self.own.steps.append(step)

    def nothing(self) -> None:
        """The graph puts the channels where the model has them."""

    def decode(self, img_mode: Literal["RGB", "BGR", "GRAY"] = "RGB", channel_first: bool = False) -> None:
        self.own.settings["color"] = "grey" if img_mode == "GRAY" else img_mode

    def normalize(
        self,
        scale: Scale = _IMAGENET.scale,
        mean: Mean = _IMAGENET.mean,
        std: Deviation = _IMAGENET.std,
        order: str = "",
        channel_num: Literal["3"] = "3",
        output_fp16: bool = False,
    ) -> None:
        if "scale" in self.own.settings:
            raise Refused(f"{self.own.file} normalises twice, which is not supported.")
        self.own.settings.update(scale=scale, mean=mean, std=std)

    def normalize_detection(
        self,
        mean: Mean = _IMAGENET.mean,
        std: Deviation = _IMAGENET.std,
        is_scale: bool = True,
        norm_type: Literal["mean_std", "none"] = "mean_std",
    ) -> None:
        self.normalize(1 / 255 if is_scale else 1, *((mean, std) if norm_type == "mean_std" else ((0,), (1,))))

    def resize(
        self, target_size: Sides, keep_ratio: bool = True, interp: Annotated[int, Field(ge=0, le=4)] = 1
    ) -> None:
        self._add(Resize(*target_size, "sides" if keep_ratio else "stretch", self._interpolation(str(interp))))

    def letter_box(self, target_size: Sides) -> None:
        self._add(Resize(*target_size, "inside", "area"))
        self._add(Pad(*target_size, (128, 128, 128), centred=True))

    def pad(self, size: Sides, fill_value: Mean = (114,)) -> None:
        if "scale" not in self.own.settings:
            self._add(Pad(*size, tuple(round(value) for value in (fill_value * 3)[:3])))
        elif any(fill_value):
            raise Refused(f"{self.own.file}: Pad after NormalizeImage is supported only with a fill_value of 0.")
        else:
            self._add(PadBlank(*size))

    def pad_stride(self, stride: Annotated[int, Field(le=1024)] = 0) -> None:
        if stride > 0:
            self._add(PadBlank(stride=stride))

    def resize_photo(
        self,
        size: Sides | None = None,
        resize_short: Side | None = None,
        interpolation: str = "linear",
        backend: Literal["cv2", "pil"] = "cv2",
        return_numpy: bool = True,
    ) -> None:
        how = self._interpolation(interpolation, "pillow_" if backend == "pil" else "")
        if resize_short:
            self._add(ResizeShort(resize_short, how))
        elif size:
            self._add(Resize(size[1], size[0], "stretch", how))  # This dialect has the width first.
        else:
            raise Refused(f"{self.own.file}: ResizeImage needs a size or resize_short.")

    def _interpolation(self, name: str, prefix: str = "") -> Any:
        plain = {**dict(zip("01234", _BY_CODE, strict=True)), **_BY_NAME}.get(name.lower(), name.lower())
        if plain not in _BY_CODE:
            raise Refused(f"{self.own.file}: the interpolation {name!r} is not one of {', '.join(_BY_CODE)}.")
        return prefix + plain

    def crop(self, size: Sides = (224, 224)) -> None:
        self._add(Crop(size[1], size[0]))

    def resize_page(
        self,
        resize_long: Side | None = None,
        limit_side_len: Side | None = None,
        limit_type: str | None = None,
        max_side_limit: Side | None = None,
        image_shape: Sides | None = None,
    ) -> None:
        # PaddleOCR 3 reads resize_long as a bound on the long side.
        settings = {
            "limit_side_len": limit_side_len or resize_long,
            "limit_type": limit_type or (limit_side_len and "min"),
            "max_side_limit": max_side_limit,
            "resize": image_shape,
        }
        self.own.settings.update((key, value) for key, value in settings.items() if value)

    def resize_line(
        self, image_shape: tuple[int, Side, Side], eval_mode: bool = False, infer_mode: bool = False
    ) -> None:
        _, height, width = image_shape
        self.own.settings.update(height=height, widths=[width, *(wider for wider in LINE_WIDTHS if wider > width)])

    def resize_short_line(self, image_shape: tuple[int, Side, Side]) -> None:
        self.own.settings.update(height=image_shape[1], widths=[image_shape[2]])

    def outlines(self, max_candidates: int = 0, **settings: str) -> None:
        """`max_candidates` is not applied: it drops the text of a full page without a word."""
        self.own.task = "text_detection"
        for key in settings.keys() - {"thresh", "box_thresh", "unclip_ratio", "use_dilation", "score_mode", "box_type"}:
            raise self._unknown(f"DBPostProcess.{key}", [])
        self.own.settings.update(settings)

    def ctc(
        self, character_dict: list[str] | None = None, use_space_char: bool | None = None, character_dict_path: str = ""
    ) -> None:
        self.own.task, self.own.labels = "text_recognition", character_dict
        self.own.settings["space"] = use_space_char

    def top(self, topk: int = 5, label_list: list[str] | None = None, class_id_map_file: str = "") -> None:
        self.own.task, self.own.labels = "image_classification", label_list
        self.own.settings["top_k"] = topk

    def objects(self, label_list: list[str] | None = None, draw_threshold: float = 0.5) -> None:
        self.own.task, self.own.labels = "object_detection", label_list or None
        self.own.settings["threshold"] = draw_threshold
