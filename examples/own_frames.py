"""Analyse frames that you read yourself, here with OpenCV: python own_frames.py door.mp4"""

import sys

import cv2

import scenewise

video = cv2.VideoCapture(sys.argv[1])
left = {"name": "left", "points": [(0, 0), (0.5, 0), (0.5, 1), (0, 1)]}

with scenewise.Analyser(zones=[left]) as analyser:
    while video.grab():
        image = cv2.cvtColor(video.retrieve()[1], cv2.COLOR_BGR2RGB)
        for event in analyser.process(image, video.get(cv2.CAP_PROP_POS_MSEC) / 1000):
            for zone in event.entered:
                print(f"{event.label} {event.id} entered {zone}")
