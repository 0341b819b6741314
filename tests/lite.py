"""Runs TFLite files in LiteRT's own interpreter, which has no operation of TensorFlow's."""

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def run_tflite(content, images):
    runner = Interpreter(model_content=content).get_signature_runner()
    (name,) = runner.get_input_details()
    return runner(**{name: np.float32(images)})
