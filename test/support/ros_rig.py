"""Real nodes in processes of their own, and an outside node that feeds and watches them."""

import os
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from numpy.typing import NDArray
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from terrain_recon.messages.ros_types import is_static_tf
from terrain_recon.messages.types import SECOND, RawMessage
from terrain_recon.ros.environment import parameter_file, prepare_for_ros
from terrain_recon.ros.wire import latched, message_class

_WORKER, _WORKERS = os.environ.get("PYTEST_XDIST_WORKER", "gw0"), os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1")
_DOMAINS = range(20 + int(_WORKER.removeprefix("gw")), 100, int(_WORKERS))  # tests that run at once share none
_PATIENCE = 300.0  # s; the first start compiles the kernels


def wait_for(condition: Callable[[], Any], timeout: float = 60.0) -> Any:
    deadline = time.monotonic() + timeout
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {timeout:.0f} s")
        time.sleep(0.02)
    return outcome


class Process:
    def __init__(self, command: Sequence[Any], environment: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.popen = subprocess.Popen([*map(str, command)], stdout=self._log, stderr=self._log, env=environment)

    @property
    def log(self) -> str:
        return os.pread(self._log.fileno(), 2**24, 0).decode(errors="replace")

    def wait_for_log(self, text: str, timeout: float = _PATIENCE) -> "Process":
        try:
            wait_for(lambda: text in self.log or self.popen.poll() is not None, timeout)
        finally:
            if text not in self.log:
                raise RuntimeError(f"{text!r} is not in the log:\n{self.log}")
        return self

    def stop(self, number: int = signal.SIGINT) -> int:
        self.popen.send_signal(number)
        return self.popen.wait(60)


@dataclass(frozen=True)
class Shown:
    frame: str
    position: NDArray[np.float64]
    points: NDArray[np.float64]  # relative to `position`
    colors: NDArray[np.float32]


def read_markers(data: bytes) -> Iterator[tuple[tuple[str, int], int, Shown]]:
    """Key, action and content of each marker in a serialised MarkerArray, without a Python object for each point."""
    at = 4

    def take(dtype: str, count: int) -> NDArray[Any]:
        nonlocal at
        size = np.dtype(dtype).itemsize
        start = at + (4 - at) % size if count else at
        at = start + size * count
        return np.frombuffer(data, dtype, count, start)

    def sequence(dtype: str, width: int) -> NDArray[Any]:
        return take(dtype, int(take("<u4", 1)[0]) * width).reshape(-1, width)

    def text() -> str:
        return sequence("u1", 1).tobytes()[:-1].decode()

    for _ in range(struct.unpack_from("<I", take("<u4", 1))[0]):
        _, frame, namespace = take("<i4", 2), text(), text()
        number, _, action = take("<i4", 3).tolist()
        position = take("<f8", 10)[:3]
        _ = take("<f4", 6), take("u1", 1)
        shown = Shown(frame, position, sequence("<f8", 3), sequence("<f4", 4))
        _ = text(), take("<i4", 2), text(), text(), sequence("u1", 1), sequence("<f4", 2)
        _ = text(), text(), text(), sequence("u1", 1), take("u1", 1)
        yield (namespace, number), action, shown


class Screen:
    """What RViz would show of a MarkerArray topic."""

    def __init__(self) -> None:
        self.markers: dict[tuple[str, int], Shown] = {}
        self.bytes = self.most_triangles = 0

    @property
    def triangles(self) -> int:
        return sum(len(shown.points) for shown in self.markers.values()) // 3

    def receive(self, data: bytes) -> None:
        markers = dict(self.markers)
        for key, action, shown in read_markers(data):
            if action == 3:
                markers.clear()
            elif action == 2:
                markers.pop(key, None)
            else:
                markers[key] = Shown(shown.frame, *(a.copy() for a in (shown.position, shown.points, shown.colors)))
        self.markers = markers
        self.bytes += len(data)
        self.most_triangles = max(self.most_triangles, self.triangles)


class Rig:
    """Keeps its traffic on this machine, in a domain of its own. Leaving it ends the processes that it started."""

    _made = 0

    def __init__(self) -> None:
        Rig._made += 1
        domain = _DOMAINS[(os.getpid() * 7 + Rig._made) % len(_DOMAINS)]
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        prepare_for_ros()
        self.environment = os.environ | {"ROS_DOMAIN_ID": str(domain)}
        self.statuses: dict[str, Any] = {}
        self._processes: list[Process] = []
        self._publishers: dict[str, Any] = {}
        self._context = rclpy.Context()
        rclpy.init(context=self._context, domain_id=domain, args=[])
        self.node = rclpy.create_node("rig", context=self._context)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._on_diagnostics, 10)
        self._executor = SingleThreadedExecutor(context=self._context)
        self._executor.add_node(self.node)
        self._closing = False
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def run(self, *command: Any) -> Process:
        self._processes.append(process := Process(command, self.environment))
        return process

    def start(self, node: str, parameters: Mapping[str, Any] | None = None, *ros_arguments: str) -> Process:
        arguments = ("--ros-args", "--params-file", parameter_file(parameters or {}), *ros_arguments)
        return self.run(sys.executable, "-m", "terrain_recon.ros.main", node, *arguments)

    def advertise(self, messages: Iterable[RawMessage], qos: Any = 100) -> None:
        for raw in messages:
            if raw.topic not in self._publishers:
                terms = latched() if is_static_tf(raw.topic) else qos
                self._publishers[raw.topic] = self.node.create_publisher(message_class(raw.type), raw.topic, terms)

    def withdraw(self, topic: str) -> None:
        self.node.destroy_publisher(self._publishers.pop(topic))

    def wait_for_subscribers(self, *topics: str) -> None:
        wait_for(lambda: all(self._publishers[topic].get_subscription_count() for topic in topics or self._publishers))

    def play(self, messages: Sequence[RawMessage], rate: float = 1.0) -> list[float]:
        """Publish as `ros2 bag play` does, heedless of subscribers. Returns when each message went."""
        self.advertise(messages)
        began, times = time.monotonic(), []
        for raw in messages:
            time.sleep(max(began + (raw.received - messages[0].received) / SECOND / rate - time.monotonic(), 0))
            times.append(time.monotonic())
            self._publishers[raw.topic].publish(bytes(raw.data))
        return times

    def watch(self, topic: str = "/terrain/mesh", screen: Screen | None = None) -> Screen:
        screen = screen or Screen()
        self.node.create_subscription(MarkerArray, topic, screen.receive, 100, raw=True)
        return screen

    def watch_slowly(self, period: float) -> tuple[Screen, list[int]]:
        """As RViz does: it queues a few messages, and takes one a frame. Also gives when each was sent, in ns."""
        screen, sent = Screen(), []
        node = rclpy.create_node("viewer", context=self._context)
        subscription = node.create_subscription(MarkerArray, "/terrain/mesh", screen.receive, 5, raw=True)

        def draw() -> None:
            with subscription.handle:
                taken = subscription.handle.take_message(MarkerArray, True)
            if taken:
                screen.receive(taken[0])
                sent.append(taken[1]["source_timestamp"])

        self.node.create_timer(period, draw)
        return screen, sent

    def record(self, message_type: Any, topic: str, qos: Any = 200) -> list[Any]:
        messages: list[Any] = []
        self.node.create_subscription(message_type, topic, lambda message: messages.append(message), qos)
        return messages

    def figure(self, key: str, node: str = "/terrain_mapper") -> float:
        """A number from the node's last diagnostics; 0 where it has none."""
        values = self.statuses[node].values if node in self.statuses else ()
        return next((float(pair.value) for pair in values if pair.key == key), 0.0)

    def trigger(self, service: str) -> Any:
        return self._call(Trigger, service, Trigger.Request())

    def set_parameter(self, name: str, value: Any, node: str = "/terrain_mapper") -> Any:
        request = SetParameters.Request(parameters=[Parameter(name, value=value).to_parameter_msg()])
        return self._call(SetParameters, f"{node}/set_parameters", request).results[0]

    def __enter__(self) -> "Rig":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._processes:
            try:
                process.stop()
            except subprocess.TimeoutExpired:
                process.popen.kill()
        self._closing = True
        self._thread.join()
        self._executor.shutdown()
        self.node.destroy_node()
        self._context.shutdown()

    def _spin(self) -> None:
        while not self._closing:
            self._executor.spin_once(0.05)

    def _on_diagnostics(self, message: DiagnosticArray) -> None:
        self.statuses |= {status.name: status for status in message.status}

    def _call(self, service_type: Any, name: str, request: Any) -> Any:
        client = self.node.create_client(service_type, name)
        wait_for(client.service_is_ready)
        future = client.call_async(request)
        wait_for(future.done)
        return future.result()
