"""Quantizes a network from Python, compiles it, and checks the C: `python examples/quantize.py DIR`."""

import sys
from pathlib import Path

import numpy as np

import planish
from planish.demo import MODEL
from planish.demo.pictures import draw_pictures

folder = Path(sys.argv[1])

# Put your own model and data here. Samples are what the model takes, stacked along a first axis.
model = planish.load(MODEL)
pixels, labels = draw_pictures(400, seed=3)
inputs = (pixels - np.float32(64)) / 64
calibration, test = inputs[:100], {"x": inputs[100:], "y": labels[100:]}

small = planish.quantize(model, calibration, weight_bits=4, layer_bits={"conv1": 8})
small.save(folder / "shapes.int4.onnx")
print(*small.notes["summary"], sep="\n")

build = planish.compile(small, folder / "c", name="shapes")
result = planish.evaluate(build, test, against=model, max_drop=3)
print(f"Top-1 is {result.top1:.1f} % in the C and {result.reference_top1:.1f} % in float.")

same = np.array_equal(build.run(inputs[0])["scores"], small.run(inputs[0])["scores"])
print("The C gives the interpreter's bits." if same else "The C differs from the interpreter.")
sys.exit(1 if result.failures or not same else 0)
