from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Description(_message.Message):
    __slots__ = ("target", "also_runs", "emulated", "system", "memory_bytes", "agent_machine", "agent_stack", "agent_id", "slots", "state", "state_reason", "holders", "queue", "waiting", "cpu", "features", "vector_bits", "qemu_cpu", "user", "role", "has_console", "warnings", "version", "drain_reason", "unprobed")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[Description.State]
        READY: _ClassVar[Description.State]
        DRAINING: _ClassVar[Description.State]
        QUARANTINED: _ClassVar[Description.State]
    STATE_UNSPECIFIED: Description.State
    READY: Description.State
    DRAINING: Description.State
    QUARANTINED: Description.State
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ALSO_RUNS_FIELD_NUMBER: _ClassVar[int]
    EMULATED_FIELD_NUMBER: _ClassVar[int]
    SYSTEM_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    AGENT_MACHINE_FIELD_NUMBER: _ClassVar[int]
    AGENT_STACK_FIELD_NUMBER: _ClassVar[int]
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    SLOTS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    STATE_REASON_FIELD_NUMBER: _ClassVar[int]
    HOLDERS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    CPU_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    VECTOR_BITS_FIELD_NUMBER: _ClassVar[int]
    QEMU_CPU_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    HAS_CONSOLE_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DRAIN_REASON_FIELD_NUMBER: _ClassVar[int]
    UNPROBED_FIELD_NUMBER: _ClassVar[int]
    target: str
    also_runs: _containers.RepeatedScalarFieldContainer[str]
    emulated: bool
    system: str
    memory_bytes: int
    agent_machine: str
    agent_stack: str
    agent_id: str
    slots: int
    state: Description.State
    state_reason: str
    holders: _containers.RepeatedCompositeFieldContainer[Claim]
    queue: _containers.RepeatedCompositeFieldContainer[Claim]
    waiting: int
    cpu: str
    features: _containers.RepeatedScalarFieldContainer[str]
    vector_bits: int
    qemu_cpu: str
    user: str
    role: str
    has_console: bool
    warnings: _containers.RepeatedScalarFieldContainer[str]
    version: str
    drain_reason: str
    unprobed: bool
    def __init__(self, target: _Optional[str] = ..., also_runs: _Optional[_Iterable[str]] = ..., emulated: bool = ..., system: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., agent_machine: _Optional[str] = ..., agent_stack: _Optional[str] = ..., agent_id: _Optional[str] = ..., slots: _Optional[int] = ..., state: _Optional[_Union[Description.State, str]] = ..., state_reason: _Optional[str] = ..., holders: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ..., queue: _Optional[_Iterable[_Union[Claim, _Mapping]]] = ..., waiting: _Optional[int] = ..., cpu: _Optional[str] = ..., features: _Optional[_Iterable[str]] = ..., vector_bits: _Optional[int] = ..., qemu_cpu: _Optional[str] = ..., user: _Optional[str] = ..., role: _Optional[str] = ..., has_console: bool = ..., warnings: _Optional[_Iterable[str]] = ..., version: _Optional[str] = ..., drain_reason: _Optional[str] = ..., unprobed: bool = ...) -> None: ...

class Claim(_message.Message):
    __slots__ = ("holder", "priority", "seconds", "serial", "run", "user", "maintenance", "activity")
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    MAINTENANCE_FIELD_NUMBER: _ClassVar[int]
    ACTIVITY_FIELD_NUMBER: _ClassVar[int]
    holder: str
    priority: int
    seconds: float
    serial: int
    run: str
    user: str
    maintenance: bool
    activity: str
    def __init__(self, holder: _Optional[str] = ..., priority: _Optional[int] = ..., seconds: _Optional[float] = ..., serial: _Optional[int] = ..., run: _Optional[str] = ..., user: _Optional[str] = ..., maintenance: bool = ..., activity: _Optional[str] = ...) -> None: ...

class AcquireRequest(_message.Message):
    __slots__ = ("holder", "priority", "within", "run", "maintenance")
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    PRIORITY_FIELD_NUMBER: _ClassVar[int]
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    RUN_FIELD_NUMBER: _ClassVar[int]
    MAINTENANCE_FIELD_NUMBER: _ClassVar[int]
    holder: str
    priority: int
    within: str
    run: str
    maintenance: bool
    def __init__(self, holder: _Optional[str] = ..., priority: _Optional[int] = ..., within: _Optional[str] = ..., run: _Optional[str] = ..., maintenance: bool = ...) -> None: ...

class LeaseEvent(_message.Message):
    __slots__ = ("kind", "lease", "heartbeat_timeout", "ahead", "device", "reason", "serial", "shared", "preparing")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[LeaseEvent.Kind]
        WAITING: _ClassVar[LeaseEvent.Kind]
        GRANTED: _ClassVar[LeaseEvent.Kind]
        ENDED: _ClassVar[LeaseEvent.Kind]
    KIND_UNSPECIFIED: LeaseEvent.Kind
    WAITING: LeaseEvent.Kind
    GRANTED: LeaseEvent.Kind
    ENDED: LeaseEvent.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    AHEAD_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    PREPARING_FIELD_NUMBER: _ClassVar[int]
    kind: LeaseEvent.Kind
    lease: str
    heartbeat_timeout: float
    ahead: int
    device: Description
    reason: str
    serial: int
    shared: bool
    preparing: bool
    def __init__(self, kind: _Optional[_Union[LeaseEvent.Kind, str]] = ..., lease: _Optional[str] = ..., heartbeat_timeout: _Optional[float] = ..., ahead: _Optional[int] = ..., device: _Optional[_Union[Description, _Mapping]] = ..., reason: _Optional[str] = ..., serial: _Optional[int] = ..., shared: bool = ..., preparing: bool = ...) -> None: ...

class LeaseRef(_message.Message):
    __slots__ = ("lease",)
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class OperateRequest(_message.Message):
    __slots__ = ("action", "operator", "reason", "serial")
    class Action(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        ACTION_UNSPECIFIED: _ClassVar[OperateRequest.Action]
        REVOKE: _ClassVar[OperateRequest.Action]
        DRAIN: _ClassVar[OperateRequest.Action]
        RESTORE: _ClassVar[OperateRequest.Action]
        RECOVER: _ClassVar[OperateRequest.Action]
    ACTION_UNSPECIFIED: OperateRequest.Action
    REVOKE: OperateRequest.Action
    DRAIN: OperateRequest.Action
    RESTORE: OperateRequest.Action
    RECOVER: OperateRequest.Action
    ACTION_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    action: OperateRequest.Action
    operator: str
    reason: str
    serial: int
    def __init__(self, action: _Optional[_Union[OperateRequest.Action, str]] = ..., operator: _Optional[str] = ..., reason: _Optional[str] = ..., serial: _Optional[int] = ...) -> None: ...

class StatRequest(_message.Message):
    __slots__ = ("lease", "digest")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    lease: str
    digest: str
    def __init__(self, lease: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class StatReply(_message.Message):
    __slots__ = ("stored", "received")
    STORED_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    stored: bool
    received: int
    def __init__(self, stored: bool = ..., received: _Optional[int] = ...) -> None: ...

class PutRequest(_message.Message):
    __slots__ = ("lease", "digest", "size", "offset", "data")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    lease: str
    digest: str
    size: int
    offset: int
    data: bytes
    def __init__(self, lease: _Optional[str] = ..., digest: _Optional[str] = ..., size: _Optional[int] = ..., offset: _Optional[int] = ..., data: _Optional[bytes] = ...) -> None: ...

class RunRequest(_message.Message):
    __slots__ = ("lease", "executable", "name", "args", "env", "inputs", "outputs", "stdin", "timeout", "output_patterns", "modes", "folder", "process")
    class EnvEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ModesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    LEASE_FIELD_NUMBER: _ClassVar[int]
    EXECUTABLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    ENV_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PATTERNS_FIELD_NUMBER: _ClassVar[int]
    MODES_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    executable: str
    name: str
    args: _containers.RepeatedScalarFieldContainer[bytes]
    env: _containers.ScalarMap[str, bytes]
    inputs: _containers.ScalarMap[str, str]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    stdin: str
    timeout: float
    output_patterns: bool
    modes: _containers.ScalarMap[str, int]
    folder: str
    process: str
    def __init__(self, lease: _Optional[str] = ..., executable: _Optional[str] = ..., name: _Optional[str] = ..., args: _Optional[_Iterable[bytes]] = ..., env: _Optional[_Mapping[str, bytes]] = ..., inputs: _Optional[_Mapping[str, str]] = ..., outputs: _Optional[_Iterable[str]] = ..., stdin: _Optional[str] = ..., timeout: _Optional[float] = ..., output_patterns: bool = ..., modes: _Optional[_Mapping[str, int]] = ..., folder: _Optional[str] = ..., process: _Optional[str] = ...) -> None: ...

class ControlRequest(_message.Message):
    __slots__ = ("lease", "process", "stdin", "close_stdin", "signal")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    STDIN_FIELD_NUMBER: _ClassVar[int]
    CLOSE_STDIN_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    lease: str
    process: str
    stdin: bytes
    close_stdin: bool
    signal: str
    def __init__(self, lease: _Optional[str] = ..., process: _Optional[str] = ..., stdin: _Optional[bytes] = ..., close_stdin: bool = ..., signal: _Optional[str] = ...) -> None: ...

class ControlReply(_message.Message):
    __slots__ = ("running",)
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    running: bool
    def __init__(self, running: bool = ...) -> None: ...

class FilesRequest(_message.Message):
    __slots__ = ("lease", "folder", "inputs", "modes", "outputs", "output_patterns", "discard")
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class ModesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    LEASE_FIELD_NUMBER: _ClassVar[int]
    FOLDER_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    MODES_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_PATTERNS_FIELD_NUMBER: _ClassVar[int]
    DISCARD_FIELD_NUMBER: _ClassVar[int]
    lease: str
    folder: str
    inputs: _containers.ScalarMap[str, str]
    modes: _containers.ScalarMap[str, int]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    output_patterns: bool
    discard: bool
    def __init__(self, lease: _Optional[str] = ..., folder: _Optional[str] = ..., inputs: _Optional[_Mapping[str, str]] = ..., modes: _Optional[_Mapping[str, int]] = ..., outputs: _Optional[_Iterable[str]] = ..., output_patterns: bool = ..., discard: bool = ...) -> None: ...

class Tunneled(_message.Message):
    __slots__ = ("lease", "port", "only_prepare", "data")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    PORT_FIELD_NUMBER: _ClassVar[int]
    ONLY_PREPARE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    lease: str
    port: int
    only_prepare: bool
    data: bytes
    def __init__(self, lease: _Optional[str] = ..., port: _Optional[int] = ..., only_prepare: bool = ..., data: _Optional[bytes] = ...) -> None: ...

class RunEvent(_message.Message):
    __slots__ = ("stdout", "stderr", "file", "ending", "link", "empty_folder", "started", "left_out")
    STDOUT_FIELD_NUMBER: _ClassVar[int]
    STDERR_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    EMPTY_FOLDER_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    LEFT_OUT_FIELD_NUMBER: _ClassVar[int]
    stdout: bytes
    stderr: bytes
    file: FileChunk
    ending: Ending
    link: Link
    empty_folder: str
    started: bool
    left_out: LeftOut
    def __init__(self, stdout: _Optional[bytes] = ..., stderr: _Optional[bytes] = ..., file: _Optional[_Union[FileChunk, _Mapping]] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ..., link: _Optional[_Union[Link, _Mapping]] = ..., empty_folder: _Optional[str] = ..., started: bool = ..., left_out: _Optional[_Union[LeftOut, _Mapping]] = ...) -> None: ...

class LeftOut(_message.Message):
    __slots__ = ("name", "why")
    NAME_FIELD_NUMBER: _ClassVar[int]
    WHY_FIELD_NUMBER: _ClassVar[int]
    name: str
    why: str
    def __init__(self, name: _Optional[str] = ..., why: _Optional[str] = ...) -> None: ...

class Link(_message.Message):
    __slots__ = ("name", "target")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    name: str
    target: bytes
    def __init__(self, name: _Optional[str] = ..., target: _Optional[bytes] = ...) -> None: ...

class FileChunk(_message.Message):
    __slots__ = ("name", "data", "mode")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: bytes
    mode: int
    def __init__(self, name: _Optional[str] = ..., data: _Optional[bytes] = ..., mode: _Optional[int] = ...) -> None: ...

class Ending(_message.Message):
    __slots__ = ("status", "signal", "timed_out", "limit")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    SIGNAL_FIELD_NUMBER: _ClassVar[int]
    TIMED_OUT_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    status: int
    signal: str
    timed_out: bool
    limit: str
    def __init__(self, status: _Optional[int] = ..., signal: _Optional[str] = ..., timed_out: bool = ..., limit: _Optional[str] = ...) -> None: ...

class HostRequest(_message.Message):
    __slots__ = ("lease", "artifact", "calls", "replies", "timeout", "files")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    ARTIFACT_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    lease: str
    artifact: str
    calls: bytes
    replies: int
    timeout: float
    files: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lease: _Optional[str] = ..., artifact: _Optional[str] = ..., calls: _Optional[bytes] = ..., replies: _Optional[int] = ..., timeout: _Optional[float] = ..., files: _Optional[_Iterable[str]] = ...) -> None: ...

class HostEvent(_message.Message):
    __slots__ = ("frames", "log", "ending")
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    ENDING_FIELD_NUMBER: _ClassVar[int]
    frames: bytes
    log: bytes
    ending: Ending
    def __init__(self, frames: _Optional[bytes] = ..., log: _Optional[bytes] = ..., ending: _Optional[_Union[Ending, _Mapping]] = ...) -> None: ...

class EventsRequest(_message.Message):
    __slots__ = ("agent_id", "after", "follow")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    AFTER_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    after: int
    follow: bool
    def __init__(self, agent_id: _Optional[str] = ..., after: _Optional[int] = ..., follow: bool = ...) -> None: ...

class EventBatch(_message.Message):
    __slots__ = ("events", "device", "dropped")
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    events: _containers.RepeatedCompositeFieldContainer[Event]
    device: Description
    dropped: int
    def __init__(self, events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., device: _Optional[_Union[Description, _Mapping]] = ..., dropped: _Optional[int] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("sequence", "time", "kind", "lease", "holder", "user", "reason", "action", "console")
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    CONSOLE_FIELD_NUMBER: _ClassVar[int]
    sequence: int
    time: float
    kind: str
    lease: int
    holder: str
    user: str
    reason: str
    action: str
    console: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, sequence: _Optional[int] = ..., time: _Optional[float] = ..., kind: _Optional[str] = ..., lease: _Optional[int] = ..., holder: _Optional[str] = ..., user: _Optional[str] = ..., reason: _Optional[str] = ..., action: _Optional[str] = ..., console: _Optional[_Iterable[str]] = ...) -> None: ...

class ConsoleRequest(_message.Message):
    __slots__ = ("offset", "follow")
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    offset: int
    follow: bool
    def __init__(self, offset: _Optional[int] = ..., follow: bool = ...) -> None: ...

class ConsoleChunk(_message.Message):
    __slots__ = ("data", "offset")
    DATA_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    offset: int
    def __init__(self, data: _Optional[bytes] = ..., offset: _Optional[int] = ...) -> None: ...

class TailRequest(_message.Message):
    __slots__ = ("agent_id", "lease")
    AGENT_ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    agent_id: str
    lease: int
    def __init__(self, agent_id: _Optional[str] = ..., lease: _Optional[int] = ...) -> None: ...

class ConsoleLines(_message.Message):
    __slots__ = ("lines",)
    LINES_FIELD_NUMBER: _ClassVar[int]
    lines: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lines: _Optional[_Iterable[str]] = ...) -> None: ...

class ConsoleInput(_message.Message):
    __slots__ = ("lease", "data")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    lease: str
    data: bytes
    def __init__(self, lease: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...
