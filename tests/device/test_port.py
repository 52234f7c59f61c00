"""Several cameras on one machine each get a port."""

import socket
from concurrent.futures import ThreadPoolExecutor

from scenewise.config.settings import load_settings
from scenewise.device import port
from support.servers import HOST


def test_concurrent_cameras_get_unique_persistent_ports(tmp_path, monkeypatch):
    main, unit = tmp_path / "scenewise", tmp_path / "enabled"
    names = "gate", "shed", "yard", "own", "none"
    directories = {name: tmp_path / f"scenewise-{name}" for name in names}
    for directory in (main, *directories.values()):
        directory.mkdir()

    def start_all():
        with ThreadPoolExecutor(5) as pool:
            list(
                pool.map(
                    lambda directory: port.assign_port(directory, main, unit), directories.values()
                )
            )
        return [load_settings(f / "scenewise.toml", {}).web_port for f in directories.values()]

    with socket.create_server((HOST, 0)) as other_program:
        usual = other_program.getsockname()[1] - 1
        monkeypatch.setattr(port, "DEFAULT_PORT", usual)
        unit.touch()
        (directories["own"] / "scenewise.toml").write_text(f"Web-Port = {usual + 2}")
        (directories["none"] / "scenewise.toml").write_text("web_port = 0")
        (directories["gate"] / "scenewise.toml").write_text("# The gate\nrate = 7\n")
        *chosen, camera_ports, none = ports = start_all()
    assert (
        len(set(chosen)) == 3 and min(chosen) > usual + 2 and (camera_ports, none) == (usual + 2, 0)
    )
    assert start_all() == ports
    assert "# The gate\nrate = 7\n" in (directories["gate"] / "scenewise.toml").read_text()
