"""Writes the firmware's two networks as C, and pictures for them: `python make_models.py DIR`.

Both come from the demo's model. A real product would run `planish compile` on two models of its own.
"""

import sys
from pathlib import Path

import planish
from planish.demo import MEAN, MODEL, STD
from planish.demo.pictures import SHAPES, SIDE, draw_pictures

folder = Path(sys.argv[1])
model = planish.load(MODEL)
calibration, _ = draw_pictures(64, seed=1)
shared = {"target": "cortex-m4", "calib": calibration, "mean": MEAN, "std": STD}
planish.compile(model, folder / "fast", name="fast", **shared)
planish.compile(model, folder / "small", name="small", optimize="size", weight_bits=4, **shared)

pixels, labels = draw_pictures(8, seed=4)
rows = "".join(
    f"    {{{label}, {{{', '.join(map(str, picture.flat))}}}}},\n"
    for picture, label in zip(pixels, labels, strict=True)
)
names = ", ".join(f'"{shape}"' for shape in SHAPES)
(folder / "pictures.h").write_text(
    f"#define PICTURE_SIDE {SIDE}\n"
    f"static const char *const shape_names[] = {{{names}}};\n"
    f"static const struct {{ int shape; uint8_t pixels[{SIDE * SIDE}]; }} pictures[] = {{\n{rows}}};\n"
)
