"""The base class of all our nodes, and the start of ROS."""

import contextlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node, PublisherEventCallbacks, SubscriptionEventCallbacks
from rclpy.signals import SignalHandlerOptions

from terrain_recon.errors import SettingsError
from terrain_recon.files.text import printable
from terrain_recon.runtime import compiling

_QUIET_TIME = 10.0  # s before the same warning is given again


@contextlib.contextmanager
def ros_context(arguments: Sequence[str]) -> Iterator[None]:
    """Start ROS with no signal handlers of its own, so that a node can still publish while it stops."""
    try:
        rclpy.init(args=list(arguments), signal_handler_options=SignalHandlerOptions.NO)
    except RuntimeError as error:
        cause = re.sub(r",? at \S+:\d+", "", str(error)).strip()
        raise SettingsError(
            f"ROS did not start: {cause}. In a list of numbers, ROS wants a decimal point in all or in none."
        ) from error
    try:
        yield
    finally:
        rclpy.try_shutdown()


class BaseNode(Node):
    def __init__(self, name: str, **options: Any) -> None:
        super().__init__(name, automatically_declare_parameters_from_overrides=True, **options)
        self._spinner = SingleThreadedExecutor()
        self._spinner.add_node(self)
        self._warned: dict[str, float] = {}
        compiling.listeners[:] = [self.info]

    def create_publisher(self, *arguments: Any, **options: Any) -> Any:
        """Make a publisher with no handlers of QoS events, which the executor would go through for every message."""
        options.setdefault("event_callbacks", PublisherEventCallbacks(use_default_callbacks=False))
        return super().create_publisher(*arguments, **options)

    def create_subscription(self, *arguments: Any, **options: Any) -> Any:
        """Make a subscription with no such handlers. Inputs take their publishers' QoS, so none could be set off."""
        options.setdefault("event_callbacks", SubscriptionEventCallbacks(use_default_callbacks=False))
        return super().create_subscription(*arguments, **options)

    def every(self, period: float, callback: Callable[[], None]) -> Any:
        """Make a timer that also runs while simulated time stands still."""
        return self.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def spin_once(self, timeout: float | None = None) -> None:
        self._spinner.spin_once(timeout)

    def info(self, text: str) -> None:
        self.get_logger().info(printable(text))

    def warn(self, text: str) -> None:
        self.get_logger().warning(printable(text))

    def warn_rarely(self, text: str, kind: str | None = None) -> None:
        """Warn, unless the same text, or one of the same `kind`, was given a short time ago."""
        now = time.monotonic()
        self._warned = {said: when for said, when in self._warned.items() if now - when < _QUIET_TIME}
        if (kind or text) not in self._warned:
            self._warned = self._warned | {kind or text: now}
            self.warn(text)

    def report_fault(self, text: str) -> None:
        """Report why some output is missing."""
        self.warn_rarely(text)

    def run(self, stop: threading.Event) -> None:
        """Work until `stop` is set or there is no more to do, then release everything."""
        raise NotImplementedError
