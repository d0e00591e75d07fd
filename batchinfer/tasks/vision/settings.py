"""What can be set for each image task, with the defaults. A model's own yml overrides them, and the user that."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, FiniteFloat

from batchinfer.errors import Refused, nearest
from batchinfer.tasks.options import listed, validate
from batchinfer.tasks.vision.detection import BoxUnits
from batchinfer.tasks.vision.transforms import Color, Interpolation

# Every shape costs an engine time and memory, and every padded pixel costs time: these pad a line by about 4%.
LINE_WIDTHS = (*range(320, 512, 32), *range(512, 1280, 64), *range(1280, 2048, 128), 2048, 2304, 2560, 2880, 3200)


def _fraction(value: Any) -> Any:
    """Paddle's files write the scale as `1./255.`."""
    if not isinstance(value, str) or "/" not in value:
        return value
    above, _, below = value.partition("/")
    if not float(below):
        raise ValueError("it divides by zero")
    return float(above) / float(below)


def _items(value: Any) -> list[Any]:
    return value.split(",") if isinstance(value, str) else listed(value)


def _square(value: Any) -> list[Any]:
    sides = _items(value)
    return sides * 2 if len(sides) == 1 else sides


Positive = Annotated[FiniteFloat, Field(gt=0)]
Scale = Annotated[Positive, BeforeValidator(_fraction)]
Chance = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(gt=0, le=16384)]
Sides = Annotated[tuple[Side, Side], BeforeValidator(_square)]
Mean = Annotated[tuple[FiniteFloat, ...], BeforeValidator(_items)]
Deviation = Annotated[tuple[Positive, ...], BeforeValidator(_items)]
Widths = Annotated[
    tuple[Side, ...],
    Field(min_length=1),
    BeforeValidator(_items),
    AfterValidator(lambda widths: tuple(sorted({*widths}))),
]


class Pixels(BaseModel):
    color: Color = "RGB"
    scale: Scale = 1 / 255
    mean: Mean = (0.485, 0.456, 0.406)
    std: Deviation = (0.229, 0.224, 0.225)


class Photo(Pixels):
    """The sizes are None where the model's yml, or else the size that the model declares, decides."""

    resize: Sides | None = None
    keep_ratio: bool | None = None
    resize_short: Side | None = None
    crop: Sides | None = None
    interpolation: Interpolation | None = None
    pad_stride: Side | None = None


class Classification(Photo):
    top_k: Annotated[int, Field(gt=0)] = 5
    softmax: bool = False


class ObjectDetection(Photo):
    threshold: Chance = 0.5
    box_units: BoxUnits | None = None


class TextDetection(Pixels):
    color: Color = "BGR"
    resize: Sides | None = None
    limit_side_len: Side = 960
    limit_type: Literal["max", "min", "resize_long"] = "max"
    max_side_limit: Side = 4000
    thresh: Chance = 0.3
    box_thresh: Chance = 0.6
    unclip_ratio: Annotated[float, Field(ge=0, le=100)] = 1.5
    use_dilation: bool = False
    score_mode: Literal["fast", "slow"] = "fast"
    box_type: Literal["quad", "poly"] = "quad"


class Line(Pixels):
    color: Color = "BGR"
    mean: Mean = (0.5,)
    std: Deviation = (0.5,)
    height: Side | None = None
    widths: Widths | None = None


class Recognition(Line):
    space: bool | None = None


class Ocr(BaseModel):
    min_score: Chance = 0.0


Model = TypeVar("Model", bound=BaseModel)


def require_known(given: Mapping[str, Any], known: list[str], task: str) -> None:
    for name in given:
        if name not in known:
            raise Refused(f"Task {task} has no setting {name!r}.{nearest(name, known)} It has: {', '.join(known)}.")


def resolve(kind: type[Model], own: Mapping[str, Any], given: Mapping[str, Any], file: str = "") -> Model:
    """`own` is from the model's yml, `given` from the user. Of each, only the keys that `kind` has are taken."""
    own, given = ({key: values[key] for key in kind.model_fields if key in values} for values in (own, given))
    try:
        validate(kind, {key: value for key, value in own.items() if key not in given}, "setting")
    except Refused as error:
        raise Refused(f"In {file}: {error}") from None
    return validate(kind, {**own, **given}, "setting")
