"""A stand-in for HiveMQ's and AWS IoT's refusals: a filtering proxy in front of Mosquitto."""

import socket
import time
from contextlib import suppress
from select import select

from support.servers import HOST, Mqtt311Proxy

PUBLISH, SUBSCRIBE = 3, 8
NOT_AUTHORIZED, QUOTA_EXCEEDED = b"\x87", b"\x97"


def read_packet(connection):
    """Return the fixed header and the body of the next MQTT packet."""
    header = connection.recv(2, socket.MSG_WAITALL)
    if len(header) < 2:
        raise ConnectionResetError
    while header[-1] & 0x80:
        header += connection.recv(1) or b"\0"
    length = sum((byte & 0x7F) << (7 * index) for index, byte in enumerate(header[1:]))
    return header, connection.recv(length, socket.MSG_WAITALL) if length else b""


class StrictBroker(Mqtt311Proxy):
    def __init__(self, broker, is_mqtt_311=False):
        self.is_mqtt_311 = is_mqtt_311
        self.denied_publish = self.denied_subscription = b"\xff"  # topic prefixes
        self.rejects_next_event, self.event_times = False, []
        super().__init__(broker)

    def finish_request(self, client, address):
        if self.is_mqtt_311 and b"MQTT\x05" in client.recv(16, socket.MSG_PEEK):
            super().finish_request(client, address)
            return
        with suppress(OSError), socket.create_connection((HOST, self._behind)) as broker:
            while True:
                source = select([broker, client], [], [])[0][0]
                header, body = read_packet(source)
                if source is broker or not self._intercept(client, header[0] >> 4, body):
                    (client if source is broker else broker).sendall(header + body)

    def _intercept(self, client, packet_type, body):
        if packet_type == SUBSCRIBE and self.denied_subscription in body:
            result = b"\x80" if self.is_mqtt_311 else b"\0" + NOT_AUTHORIZED
            client.sendall(bytes([0x90, 2 + len(result)]) + body[:2] + result)
            return True
        if packet_type != PUBLISH:
            return False
        end = 2 + int.from_bytes(body[:2], "big")
        topic, acknowledgement = body[2:end], b"\x40\x03" + body[end : end + 2]
        if topic.startswith(self.denied_publish):
            if not self.is_mqtt_311:
                client.sendall(acknowledgement + NOT_AUTHORIZED)
                client.sendall(b"\xe0\x02" + NOT_AUTHORIZED + b"\0")
            client.shutdown(socket.SHUT_WR)
            while client.recv(65536):
                pass
            raise ConnectionResetError
        if topic.endswith(b"/events"):
            self.event_times.append(time.monotonic())
            if self.rejects_next_event:
                self.rejects_next_event = False
                client.sendall(acknowledgement + QUOTA_EXCEEDED)
                return True
        return False
