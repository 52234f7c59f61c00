"""Starts a real Home Assistant core, in its own Python: DIRECTORY BROKER_PORT.

Only the integrations in DIRECTORY/configuration.yaml are loaded, and it is kept off the network.
"""

import asyncio
import sys
from datetime import timedelta
from pathlib import Path

from aiohttp import ThreadedResolver
from homeassistant.components.http.config import async_get_and_load_store
from homeassistant.components.network import util as network
from homeassistant.helpers import aiohttp_client

from homeassistant import bootstrap, runner

HOST = "127.0.0.1"


def stay_on_loopback(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto"):
        address = arguments[1]
        is_client = event == "socket.bind" and address == ("", 0)  # paho, before it connects
        if isinstance(address, tuple) and address[0] not in (HOST, "::1") and not is_client:
            raise PermissionError(f"{address} is beyond the test")


async def main(directory, broker_port):
    bootstrap.DEFAULT_INTEGRATIONS = bootstrap.CRITICAL_INTEGRATIONS = set()
    bootstrap.DEFAULT_INTEGRATIONS_RECOVERY_MODE = set()
    network.async_get_source_ip = lambda _target: HOST
    aiohttp_client._async_get_or_create_resolver = lambda _hass: ThreadedResolver()  # no mDNS
    hass = await bootstrap.async_setup_hass(runner.RuntimeConfig(str(directory), skip_pip=True))
    assert not hass.config.recovery_mode
    if not (directory / "token").exists():
        await (await async_get_and_load_store(hass)).async_promote_pending()
        broker = {"broker": HOST, "port": broker_port, "protocol": "5"}
        flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
        others = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
        done = await hass.config_entries.flow.async_configure(
            flow["flow_id"], {**broker, "other_settings": others}
        )
        assert done["type"] == "create_entry", done
        user = await hass.auth.async_create_user("Owner", group_ids=["system-admin"])
        login = await hass.auth.async_create_refresh_token(
            user, f"http://{HOST}/", access_token_expiration=timedelta(days=1)
        )
        token = hass.auth.async_create_access_token(login)
        await asyncio.to_thread((directory / "token").write_text, token)
    return await hass.async_run()


if __name__ == "__main__":
    sys.addaudithook(stay_on_loopback)
    sys.exit(asyncio.run(main(Path(sys.argv[1]), int(sys.argv[2]))))
