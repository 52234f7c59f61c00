"""A video whose gate a test opens and closes, and the settings of its region."""

from support import synthetic_video
from support.gate_scene import GATE, draw_gate

REGION = {"name": "Gate", "points": [list(p) for p in GATE.points], "states": ["open", "closed"]}


def write_gate_videos(directory):
    """Return the paths of two short videos to repeat, by the state that they show."""

    def write_video(state):
        images = synthetic_video.render_images(
            lambda image, _: draw_gate(image, state == "open"), 4
        )
        return str(synthetic_video.write_video(directory / f"{state}.mp4", images))

    return {state: write_video(state) for state in REGION["states"]}
