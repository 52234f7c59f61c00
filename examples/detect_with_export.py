"""Run an exported detector: python detect_with_export.py detector.onnx door.mp4"""

import sys

import cv2
import onnxruntime

model, video, inputs = onnxruntime.InferenceSession(sys.argv[1]), cv2.VideoCapture(sys.argv[2]), {}
step = max(round(video.get(cv2.CAP_PROP_FPS) / 5), 1)  # it learned from 5 frames a second
while all(video.grab() for _ in range(step)):
    inputs["frame"] = cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)
    boxes, scores, labels, inputs["state"] = model.run(None, inputs)
    for box, score, label in zip(boxes, scores, labels, strict=True):
        print(("person", "vehicle", "animal")[label], f"{score:.2f}", *box.astype(int))
