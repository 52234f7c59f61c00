import time
from contextlib import contextmanager

import pytest

from emulated.guest import HOST_ADDRESS, generate_key_pair
from scenewise.config.toml_reader import read_config_values
from support import synthetic_video
from support.fleet import FleetSite
from support.servers import RtspCamera, write_h264_frames

RATE = 2  # frames a second: slow motion, as emulation is slower than any Pi


@pytest.fixture
def footage(tmp_path):
    """One walker, and then calm, which leaves the guest time for the installer."""
    return write_h264_frames(
        tmp_path / "footage",
        synthetic_video.render_images(synthetic_video.draw_one_walker, 40, noise=0),
        RATE,
    )


@pytest.fixture
def stream(footage):
    with RtspCamera(footage, RATE, ("admin", "lens-secret")) as server:
        server.inside = f"rtsp://admin:lens-secret@{HOST_ADDRESS}:{server.port}/live"
        yield server


@pytest.fixture
def site(tmp_path):
    """For one camera, with `inbox` holding all that a consumer gets."""
    with FleetSite(tmp_path, ["porch"], HOST_ADDRESS) as site:
        site.logins, site.ssh_key = (
            read_config_values(site.files / "logins.toml"),
            generate_key_pair(tmp_path),
        )
        site.broker.login = "scenewise-reader", site.logins["accounts"]["scenewise-reader"]
        site.inbox = site.broker.subscribe()
        yield site


@pytest.fixture
def step():
    """Log the progress of a long test."""

    @contextmanager
    def step(name):
        began = time.monotonic()
        yield
        print(f"{name}: {time.monotonic() - began:.0f} s", flush=True)

    print()
    return step
