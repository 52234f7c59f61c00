"""Export: the camera's model as one ONNX file."""
