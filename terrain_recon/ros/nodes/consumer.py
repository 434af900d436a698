"""A node that finds its inputs, queues them, and works them off on a thread of its own."""

import contextlib
import importlib
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from rclpy.callback_groups import MutuallyExclusiveCallbackGroup
from std_srvs.srv import Trigger

from terrain_recon.config.node import NodeSettings
from terrain_recon.config.settings import Settings
from terrain_recon.errors import InputError, SettingsError, TerrainError
from terrain_recon.messages import ros_types
from terrain_recon.messages.decode import decode
from terrain_recon.messages.encode import encode
from terrain_recon.messages.inputs import Inputs
from terrain_recon.messages.types import Picture, RawMessage
from terrain_recon.ros.diagnostics import Health
from terrain_recon.ros.inputs.discovery import Discovery
from terrain_recon.ros.inputs.inbox import Inbox
from terrain_recon.ros.node import BaseNode
from terrain_recon.ros.parameters import declare_settings
from terrain_recon.ros.playback.client import PlaybackClient
from terrain_recon.ros.playback.handshake import Reply

_SEEKING_PERIOD = 25_000_000  # ns between looks at the network, while inputs are sought
_STEADY_PERIOD = 200_000_000  # ns, once they flow
_ENDED_AFTER = 3.0  # s without any message, after which frames no longer wait for more poses
_PATIENCE = 5.0  # s of nothing being used before the log says why
_MOST_STATIC_MESSAGES = 256
_UNEXPECTED = "An unexpected error; please report it.\n{}"

T = TypeVar("T")


def _load_libraries() -> None:
    """Load the libraries that are otherwise loaded at first use, which would hold up the first frames."""
    decode(encode("", Picture(0, "", np.zeros((2, 2, 3), np.uint8), "rgb8"), ros_types.COMPRESSED_IMAGE))
    importlib.import_module("pyproj")


class ConsumerNode(BaseNode):
    """The base of the nodes that take sensor data.

    Subclasses fill in the methods down to `close`, which are all called on the working thread.
    """

    need_sensor = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.settings = declare_settings(self, self.reconfigure)
        self.inputs: Inputs | None = None  # as the working thread has them
        self._chosen: Inputs | None = None
        self._inbox = Inbox(self.settings.node.inbox_mb, self.settings.node.max_delay)
        self._static: dict[Any, RawMessage] = {}  # what is sent once and holds for ever
        self._health = Health()
        self._finishing: Reply | None = None
        self._refusal: TerrainError | None = None
        self._stopping = False
        # Services run one at a time, on a thread of their own, so that the executor goes on meanwhile.
        self._service_group = MutuallyExclusiveCallbackGroup()
        self._service_thread = ThreadPoolExecutor(1, "services")

    def use_inputs(self, inputs: Inputs) -> None:
        raise NotImplementedError

    def feed(self, raw: RawMessage) -> None:
        raise NotImplementedError

    def skip(self, topic: str, reason: str, count: int) -> None:
        """Count messages that were lost to overload."""

    def publish_state(self) -> None:
        """Hand the newest state to the outputs. It is called after each message or job, and while none comes."""

    def keep_pace(self) -> None:
        """A played frame was used, and the player waits for this."""

    def finish(self) -> None:
        """Use what still waits, because the input has ended, at least for now."""

    def conclude(self) -> None:
        """Finish a recording. Its player waits for this to return."""
        self.finish()

    def status(self) -> tuple[int, dict[str, Any], str]:
        """Return how many frames or poses were used, the report, and why any were not."""
        raise NotImplementedError

    def check(self) -> None:
        """Raise a TerrainError if something has gone wrong in the background."""

    def close(self) -> None:
        self.finish()

    def reconfigure(self, settings: Settings, keys: set[str]) -> None:
        self.settings = settings

    def wants_camera(self) -> bool:
        return False

    def show_camera(self, raw: RawMessage) -> None:
        """Take the front camera's images as they arrive."""

    def preview(self, raw: RawMessage, inputs: Inputs) -> None:
        """Take each live message as it arrives, on the executor's thread. This must be quick."""

    def serve(self, name: str, action: Callable[[NodeSettings], str]) -> None:
        """Offer a Trigger service. `action` gets the settings as they were at the request, and returns the message."""

        def answer(settings: NodeSettings, answered: rclpy.Future) -> None:
            response = Trigger.Response()
            try:
                response.message = action(settings)
                response.success = True
            except TerrainError as error:
                response.message = error.for_a_node()
            except OSError as error:
                response.message = str(error)
            except Exception:  # A fault of ours must not cost the map.
                response.message = _UNEXPECTED.format(traceback.format_exc())
                self.report_fault(response.message)
            answered.set_result(response)
            self._spinner.wake()

        async def on_request(_request: Any, _response: Any) -> Any:
            answered = rclpy.Future(executor=self._spinner)
            self._service_thread.submit(answer, self.settings.node, answered)
            return await answered

        self.create_service(Trigger, f"~/{name}", on_request, callback_group=self._service_group)

    def call(self, function: Callable[[], T]) -> T:
        """Run `function` on the working thread, between two messages."""
        outcome: Future[T] = Future()

        def job() -> None:
            try:
                outcome.set_result(function())
            except Exception as error:
                outcome.set_exception(error)

        self._inbox.submit(job)
        return outcome.result()

    def call_later(self, job: Callable[[], None]) -> None:
        """Have the working thread run `job` before the next message, and do not wait for that."""
        self._inbox.submit(job)

    def delay(self) -> float:
        """Return the seconds that live messages now wait before they are used."""
        return self._inbox.delay

    def static_messages(self) -> list[RawMessage]:
        return list(self._static.values())

    def start_over(self, inputs: Inputs | None, static: list[RawMessage]) -> None:
        """Hand `inputs` on, with the static transforms and calibrations that came earlier."""
        self.inputs = inputs
        if inputs:
            self.use_inputs(inputs)
            for raw in static:
                if raw.topic in inputs.topics:
                    self.feed(raw)

    def run(self, stop: threading.Event) -> None:
        _load_libraries()
        self._discovery = Discovery(self, self.settings, self.need_sensor, self._receive_live)
        self._playback = PlaybackClient(self, self.settings, self.need_sensor, self._receive_played)
        self._health.begin()
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._poller = self.every(_SEEKING_PERIOD / 1e9, self._poll)
        self.every(0.2, self._playback.poll)
        self.every(1.0, self._diagnose)
        worker = threading.Thread(target=self._work, name="fusion")
        worker.start()
        self.info("Ready.")
        try:
            while not stop.is_set():
                self.spin_once()
                if self._refusal:
                    raise self._refusal
        finally:
            self._service_thread.shutdown()  # It may be waiting for the worker.
            self._stopping = True
            self._inbox.submit(lambda: None)
            worker.join()
            try:
                self.close()
            finally:
                self.destroy_node()

    def _poll(self) -> None:
        """Choose the inputs: those of a player if there is one, or else those found on the network."""
        playback = self._playback
        if playback.inputs:
            self._discovery.pause()
        else:
            self._discovery.poll(keep_pose=self._health.used > 0, show_camera=self.wants_camera())
        self._adopt(playback.inputs or self._discovery.inputs)
        is_steady = playback.inputs or self._discovery.is_flowing()
        self._poller.timer_period_ns = _STEADY_PERIOD if is_steady else _SEEKING_PERIOD
        if playback.ended and (reply := playback.reply) is not self._finishing and reply:
            self._finishing = reply
            self._inbox.submit(lambda: self._conclude(reply))

    def _adopt(self, inputs: Inputs | None) -> None:
        if inputs and inputs != self._chosen:
            self._chosen = inputs
            self._health.begin()
            self.info(f"Using {', '.join(inputs.topics)}.")
            static = self.static_messages()
            self._inbox.submit(lambda: self._begin(inputs, static))
            self._inbox.open(inputs.topics)

    def _begin(self, inputs: Inputs, static: list[RawMessage]) -> None:
        try:
            self.start_over(inputs, static)
        except (SettingsError, InputError) as error:
            if self._playback.inputs:
                raise  # the player says it
            self._refusal = error  # only a restart with other settings can cure it

    def _receive_live(self, raw: RawMessage) -> None:
        if raw.topic == self._discovery.camera:
            self.show_camera(raw)
        self._remember(raw)
        if self._chosen and raw.topic in self._chosen.navigation_topics:
            with self._reporting_errors():
                self.preview(raw, self._chosen)
        if self._chosen is None or raw.topic in self._chosen.topics:
            self._inbox.put(raw, expendable=raw.type in ros_types.BULKY_TYPES)

    def _receive_played(self, raw: RawMessage) -> None:
        self._adopt(self._playback.inputs)
        if raw.topic == self._playback.camera:
            self.show_camera(raw)
        self._remember(raw)
        reply = self._playback.reply
        self._inbox.submit(lambda: self._feed_played(raw, reply))

    def _remember(self, raw: RawMessage) -> None:
        """Keep a static transform or a calibration, which a later pipeline will need too."""
        is_calibration = raw.type == ros_types.CAMERA_INFO
        if is_calibration or ros_types.is_static_tf(raw.topic):
            key = (raw.topic, b"" if is_calibration else bytes(raw.data))
            self._static.pop(key, None)
            self._static[key] = raw
            if len(self._static) > _MOST_STATIC_MESSAGES:
                del self._static[next(iter(self._static))]

    def _feed_played(self, raw: RawMessage, reply: Reply | None) -> None:
        if self.inputs and raw.topic in self.inputs.topics:
            self.feed(raw)
            if self._playback.rate > 0 and raw.topic in self.inputs.frame_topics:
                self.keep_pace()
        if reply:
            reply.handled += 1
            if raw.type in ros_types.BULKY_TYPES or reply.handled % 16 == 0 or not self._inbox.has_jobs:
                self._playback.send_reply()

    def _conclude(self, reply: Reply) -> None:
        self.conclude()
        used, report, explanation = self.status()
        reply.problem = "" if used else f"Nothing could be used. {explanation}"
        reply.report = report
        self._playback.send_reply()

    def _work(self) -> None:
        """Run the working thread: take jobs and messages from the inbox until the node stops."""
        fed = time.monotonic()
        assessed = fed
        deadline = None
        unfinished = False
        while deadline is None or (len(self._inbox) and time.monotonic() < deadline):
            item = self._inbox.take(timeout=0.25)
            now = time.monotonic()
            with self._reporting_errors():
                if isinstance(item, RawMessage):
                    for topic, count in self._inbox.take_shed().items():
                        self.skip(topic, "overload", count)
                    fed = now
                    unfinished = True
                    self.feed(item)
                elif item:
                    item()
                elif unfinished and now - fed > _ENDED_AFTER:
                    unfinished = False
                    self.finish()
                if now - assessed > 0.5:
                    assessed = now
                    self._health.update(*self.status())
                    self.check()
            with self._reporting_errors():  # A message may have been mapped even though it raised an error.
                self.publish_state()
            if self._stopping and deadline is None:
                deadline = now + (2.0 if self.inputs else 0.0)

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except TerrainError as error:
            self._fail(error.for_a_node())
        except Exception:  # A fault of ours must not cost the map.
            self._fail(_UNEXPECTED.format(traceback.format_exc()))

    def report_fault(self, text: str) -> None:
        self._health.fail(text)
        self.warn_rarely(text)

    def _fail(self, problem: str) -> None:
        self._health.fail(problem)
        if self._playback.inputs and (reply := self._playback.reply):
            reply.problem = problem
        else:
            self.warn_rarely(problem)

    def _diagnose(self) -> None:
        health = self._health
        silence = "" if self._playback.inputs else self._discovery.explanation(health.used > 0)
        status = health.status(self.get_fully_qualified_name(), silence, self._chosen, self._inbox.delay)
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)
        is_stuck = health.idle_time > _PATIENCE and status.level == DiagnosticStatus.WARN
        if is_stuck and not self._playback.inputs and health.is_worth_logging(status.message):
            self.warn(status.message)
