"""`MesosSchedulerDriver`: its arguments, and starting and stopping its backend."""

import copy
import inspect

from hasched.errors import InvalidInput
from hasched.ha.application import NotLeading
from hasched.ha.dicts import Message
from hasched.ha.driver.callbacks import CALLBACK_NAMES, Callbacks
from hasched.ha.driver.calls import Link, SchedulerDriver
from hasched.ha.driver.direct import DirectBackend
from hasched.ha.driver.replicated.backend import ReplicaSettings, ReplicatedBackend
from hasched.ha.driver.settings import (
    FilePath,
    Settings,
    file_setting,
    library_logger,
    naming_variables,
    parse_master,
    seconds,
)
from hasched.ha.mesos.access import MesosAccess
from hasched.ha.mesos.messages import JsonCall
from hasched.ha.tuning import FAILOVER_TIMEOUT_S
from hasched.ha.zookeeper.access import ZooKeeperAccess
from hasched.ha.zookeeper.address import ZooKeeperAddress

_ZK_FILES = ("zk_tls_ca", "zk_tls_cert", "zk_tls_key", "zk_sasl_file")


class MesosSchedulerDriver(SchedulerDriver):
    """Connects a scheduler to Mesos. With `zk`, every copy of the program is a replica.

    `sched` is a scheduler object, or a class or function that makes one. The arguments up to
    `timeout` are pymesos's. `failover` is accepted and not needed: only `stop` and `teardown` ever
    remove the framework. docs/library.md describes the rest.
    """

    @naming_variables()
    def __init__(
        self,
        sched: object,
        framework: Message,
        master_uri: str,
        use_addict: bool = False,
        implicit_acknowledgements: bool = True,
        principal: str | None = None,
        secret: str | None = None,
        failover: bool = False,
        timeout: float = 86400,
        *,
        mesos_ca: FilePath | None = None,
        zk: str | None = None,
        zk_auth_file: FilePath | None = None,
        name: str | None = None,
        listen: str | None = None,
        advertise: str | None = None,
        takeover_after: float = 3,
        callback_timeout: float = 30,
    ) -> None:
        self._is_factory = _is_factory(sched)
        JsonCall.of({"type": "SUBSCRIBE", "framework": framework})  # refuses what is not JSON
        access = MesosAccess.load(
            file_setting("mesos_credentials_file"), file_setting("mesos_ca", mesos_ca)
        )
        if principal is not None and secret is not None:
            access = access.with_credential(principal, secret)
        self.sched = sched
        self.master_uri = master_uri
        self.implicit_acknowledgements = implicit_acknowledgements
        self._use_addict = use_addict
        self._settings = Settings(
            framework,
            parse_master(master_uri, has_ca=access.has_ca),
            access,
            implicit_acknowledgements,
            seconds("timeout", timeout, 0.1),
        )
        self._replica_settings = None
        if zk is not None:
            auth_file = file_setting("zk_auth_file", zk_auth_file)
            self._replica_settings = ReplicaSettings(
                ZooKeeperAddress.parse(zk),
                ZooKeeperAccess.load(auth_file, *map(file_setting, _ZK_FILES)),
                name,
                listen,
                advertise,
                seconds("takeover_after", takeover_after, 0.2),
                seconds("callback_timeout", callback_timeout, 0.1),
                has_factory=self._is_factory,
            )
        self._backend = self._new_backend()
        super().__init__(self._backend)

    @property
    def framework(self) -> Message:
        """The FrameworkInfo, with the driver's defaults filled in."""
        if self._replica_settings is None:
            return self._settings.framework_info()
        return self._settings.framework_info(FAILOVER_TIMEOUT_S)

    @property
    def framework_id(self) -> str | None:
        return self._link.framework_id

    @framework_id.setter
    def framework_id(self, value: str) -> None:
        self._settings.framework["id"] = {"value": value}

    @property
    def aborted(self) -> bool:
        backend = self._backend
        return not backend.thread.has_started or backend.is_stopping or self._link.is_stopping

    def start(self) -> None:
        """Connects in the background. A driver that has stopped can be started again."""
        if not self.aborted:
            return
        if (previous := self._backend).thread.has_started:
            previous.thread.join()
            if isinstance(previous, ReplicatedBackend) and previous.is_scheduler_stale:
                raise InvalidInput("this scheduler object has led before, so its memory is stale")
            self._link = self._backend = self._new_backend()
        self._backend.thread.start()

    @naming_variables()
    def join(self) -> None:
        """Waits until the driver has stopped. Raises the error that stopped it, if one did."""
        self._backend.thread.join()

    def teardown(self) -> None:
        """Removes the framework and its tasks. Raises NotLeading on a standby."""
        backend = self._backend
        if isinstance(backend, ReplicatedBackend) and not backend.leads and not self.aborted:
            raise NotLeading("only the replica that leads can remove the framework")
        super().teardown()

    def run(self) -> None:
        self.start()
        self.join()

    def _new_backend(self) -> DirectBackend | ReplicatedBackend:
        logger = library_logger()
        if self._replica_settings is None:
            return DirectBackend(self._settings, lambda: self._callbacks(self._link), logger)
        return ReplicatedBackend(self._settings, self._replica_settings, self._callbacks, logger)

    def _callbacks(self, link: Link) -> Callbacks:
        if not self._is_factory:
            return Callbacks(self.sched, self, self._use_addict)
        # Each new object has a driver of its own, so the threads of an old one can change nothing.
        driver = self if link is self._link else copy.copy(self)
        driver._link = link
        return Callbacks(self.sched(), driver, self._use_addict)  # type: ignore[operator]


def _is_factory(sched: object) -> bool:
    """Raises InvalidInput if it is neither a scheduler nor a way to make one."""
    has_callbacks = any(hasattr(sched, name) for name in CALLBACK_NAMES)
    is_object = not inspect.isclass(sched) and (has_callbacks or not callable(sched))
    if is_object and not isinstance(sched, str | None):
        return False
    try:
        inspect.signature(sched).bind()  # type: ignore[arg-type]
    except TypeError as error:
        raise InvalidInput(
            f"sched must be a scheduler, or a class or function that needs no arguments: {error}"
        ) from None
    return True
