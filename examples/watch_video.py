"""Print who comes and goes: python watch_video.py door.mp4 (or rtsp://…, or picamera)"""

import sys

import scenewise

for event in scenewise.watch(sys.argv[1], labels=["person"]):
    if event.type != "update":
        print(f"{event.time:6.1f} s  {event.type}  {event.label} {event.id}  {event.box}")
