"""Decides each model's recipe, from the user's settings, its own yml and the size that it declares, in that order."""

from dataclasses import replace

from batchinfer.errors import Refused
from batchinfer.tasks.vision import settings
from batchinfer.tasks.vision.graphs import ImageModel
from batchinfer.tasks.vision.transforms import (
    Crop,
    FitLine,
    LimitSide,
    PadBlank,
    Recipe,
    Resize,
    ResizeShort,
    Transform,
)


def for_classification(model: ImageModel, own: list[Transform], chosen: settings.Photo) -> Recipe:
    height, width = chosen.crop or model.size or (224, 224)
    usual: list[Transform] = [ResizeShort(round(height * 256 / 224)), Crop(height, width)]
    if height != width or chosen.resize:
        usual = [Resize(height, width)]
    return _recipe(model, _overridden(own or usual, chosen), chosen)


def for_objects(model: ImageModel, own: list[Transform], chosen: settings.Photo) -> Recipe:
    usual = Resize(*(model.size or (640, 640)), interpolation="cubic")
    return _recipe(model, _overridden(own or [usual], chosen), chosen)


def for_page(model: ImageModel, chosen: settings.TextDetection) -> Recipe:
    size = chosen.resize or (None if "limit_side_len" in chosen.model_fields_set else model.size)
    step = Resize(*size) if size else LimitSide(chosen.limit_side_len, chosen.limit_type, chosen.max_side_limit)
    return _recipe(model, [step], chosen)


def for_line(model: ImageModel, chosen: settings.Line, usual_widths: tuple[int, ...]) -> Recipe:
    height = chosen.height or (model.height if model.height > 0 else 48)
    widths = chosen.widths or ((model.width,) if model.width > 0 else usual_widths)
    return _recipe(model, [FitLine(height, widths)], chosen)


def _overridden(steps: list[Transform], chosen: settings.Photo) -> list[Transform]:
    """Each setting changes the step of its kind, or adds one."""
    if chosen.resize and chosen.resize_short:
        raise Refused("Set either resize or resize_short, not both.")
    place = next((place for place, step in enumerate(steps) if isinstance(step, Resize | ResizeShort)), None)
    resize = None if place is None else steps[place]
    how = chosen.interpolation or getattr(resize, "interpolation", None) or "linear"
    if chosen.resize:
        resize = Resize(*chosen.resize, resize.fit if isinstance(resize, Resize) else "stretch")
    elif chosen.resize_short:
        resize = ResizeShort(chosen.resize_short)
    if chosen.keep_ratio is not None and isinstance(resize, Resize):
        resize = replace(resize, fit="sides" if chosen.keep_ratio else "stretch")
    steps = list(steps)
    if isinstance(resize, Resize | ResizeShort):
        steps[place or 0 : 0 if place is None else place + 1] = [replace(resize, interpolation=how)]

    padding = [step for step in steps if isinstance(step, PadBlank)]
    steps = [step for step in steps if step not in padding and not (chosen.crop and isinstance(step, Crop))]
    steps += [Crop(*chosen.crop)] if chosen.crop else []
    return [*steps, *([PadBlank(stride=chosen.pad_stride)] if chosen.pad_stride else padding)]


def _recipe(model: ImageModel, steps: list[Transform], chosen: settings.Pixels) -> Recipe:
    color = "grey" if model.channels == 1 else chosen.color
    if color == "grey" and model.channels == 3:
        raise Refused("The model takes three channels, so color must be RGB or BGR.")
    channels = 1 if color == "grey" else 3
    numbers = []
    for name in ("mean", "std"):
        values = getattr(chosen, name)
        if channels == 1 and name not in chosen.model_fields_set:
            values = (0.5,)
        if len(values) not in (1, channels):
            raise Refused(f"Setting {name!r} has {len(values)} numbers, but the model takes {channels} channels.")
        numbers.append(values * (channels // len(values)))
    return Recipe(tuple(steps), color, chosen.scale, *numbers)
