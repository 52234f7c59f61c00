"""A state directory with two recorded visits that share a clip, and crops learned from them."""

import numpy as np

from support.in_process_service import get_stored_messages, run_in_process
from support.servers import wait_until
from support.synthetic_video import draw_crossing_walker, render_images, write_video


def record_two_visits(directory):
    """Run the service on a staged video in `directory`, and return its state directory."""

    def draw_walkers(image, time):
        draw_crossing_walker(image, time, 0.4, speed=70)
        draw_crossing_walker(image, time, 1, walker_index=1, speed=-70, foot_y=300)

    video = write_video(directory / "two.mp4", render_images(draw_walkers, 10))
    with run_in_process(directory / "state", source=video) as service:
        wait_until(lambda: len(get_stored_messages(service, "end")) == 2)
    assert count_jpegs(directory / "state")
    return directory / "state"


def count_jpegs(state_directory):
    """Return the number of JPEG images in the .npz files of `state_directory`."""
    arrays = (array for path in state_directory.glob("*.npz") for array in np.load(path).values())
    return sum(array.tobytes().count(b"JFIF") for array in arrays)
