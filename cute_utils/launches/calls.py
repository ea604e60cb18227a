"""One call of a compiled host function, before any of it has run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

from cute_utils.errors import CuteUtilsError, DeviceFault
from cute_utils.launches import arguments as given
from cute_utils.launches import lending, streams
from cute_utils.launches.borrowing import Hold
from cute_utils.launches.host import Host, HostResult
from cute_utils.launches.runtimes import KernelLaunch, ParameterSizes, current_device


class CompiledFunction:
    """What is kept of a compiled function from one call to the next."""

    def __init__(self, handle: Any) -> None:
        #: The PTX of all its kernels, or None if that was not kept when it was compiled.
        self.ptx: str | None = handle.__ptx__
        #: For whoever runs it to keep what it has made of the PTX.
        self.kept: dict[str, Any] = {}
        self._module, self._name = handle.ir_module, handle.function_name
        self._hosts: dict[int | None, Host] = {}

    @staticmethod
    def of(handle: Any) -> CompiledFunction:
        if "_cute_utils_program" not in vars(handle):
            handle._cute_utils_program = CompiledFunction(handle)
        program: CompiledFunction = handle._cute_utils_program
        return program

    def host(self, device: int | None) -> Host:
        if device not in self._hosts:
            self._hosts[device] = Host(self._module, self._name, device)
        return self._hosts[device]


class HostCall:
    """A call of a host function that launches kernels. Whoever takes it decides where they run."""

    def __init__(
        self,
        name: str,
        program: CompiledFunction | None,
        arguments: Mapping[str, Any],
        on_host: Callable[[Host, ParameterSizes], HostResult],
        on_card: Callable[[], object],
        run: Callable[[HostCall], None],
        uses_ffi: bool = False,
    ) -> None:
        self.name = name
        #: None if the function was compiled outside the `with` block, and its PTX was not kept.
        self.program = program if program is not None and program.ptx else None
        #: Make the call as if no block were open.
        self.on_card = on_card
        self._arguments, self._on_host = arguments, on_host
        self._run = run
        self._uses_ffi = uses_ffi
        self._host_error: Exception | None = None

    @cached_property
    def tensors(self) -> Sequence[given.Given]:
        return given.tensors_in(self._arguments)

    @cached_property
    def pointers(self) -> Mapping[str, int]:
        return given.pointers_in(self._arguments)

    def named(self, tensors: Sequence[given.Given]) -> list[given.Given]:
        """Some tensors, each with the name of the call's pointer to it if there is one."""
        names = {address: name for name, address in self.pointers.items()}
        return [tensor._replace(name=names.get(tensor.address, tensor.name)) for tensor in tensors]

    def on_host(self, sizes: ParameterSizes, *, for_card: bool = False) -> HostResult:
        """Run the host function, and give the launches that it asks for.

        With `for_card` it talks to this thread's GPU, and each launch can be submitted there.
        """
        assert self.program is not None
        outcome = self._on_host(self.program.host(current_device() if for_card else None), sizes)
        if not for_card:
            outcome = self._without_cpu_memory(outcome)
            outcome = outcome._replace(launches=[*filter(self._runs_now, outcome.launches)])
        self._host_error = outcome.error
        return outcome

    def _without_cpu_memory(self, outcome: HostResult) -> HostResult:
        """End the launches at the first that is given CPU memory beside the simulated card's."""
        tensors = [*self.tensors, *self.named(lending.lent())]
        on_card = [*filter(given.is_simulated, tensors)]
        on_cpu = given.pageable(tensors)
        for index, launch in enumerate(outcome.launches if on_card else ()):
            stray = next(filter(launch.points_into, on_cpu), None)
            if stray is not None and any(map(launch.points_into, on_card)):
                text = (
                    f"A kernel of {self.name} is given {stray.name}, which is in CPU memory, among "
                    "CUDA tensors (expected device_type=cuda). Move it to the card."
                )
                error = ValueError(text) if self._uses_ffi else DeviceFault(text)
                return outcome._replace(launches=outcome.launches[:index], error=error)
        return outcome

    def _runs_now(self, launch: KernelLaunch) -> bool:
        """If the launch's stream is being captured, it goes into that stream's graph instead."""
        stream = streams.with_handle(launch.stream)
        if stream.graph is not None:
            start = stream.graph.handle_in_replays(stream, launch.start_event)
            trigger = stream.graph.handle_in_replays(stream, launch.trigger_event)
            captured = launch._replace(start_event=start, trigger_event=trigger)
            stream.graph.add(stream, self._as_step(captured))
        return stream.graph is None

    def _as_step(self, launch: KernelLaunch) -> Callable[[streams.Stream], None]:
        """A launch as a step of a graph. It has no hold on the call, nor so on its arguments."""
        name, program, run, pointers = self.name, self.program, self._run, self.pointers
        own = [(each._replace(owner=None), Hold.on(each)) for each in self.tensors]
        lent = [(each._replace(owner=None), Hold.on(each)) for each in self.named(lending.lent())]

        def alive(held: list[tuple[given.Given, Hold]]) -> list[given.Given]:
            return [
                tensor._replace(owner=hold.owner())
                for tensor, hold in held
                if not hold.is_freed or launch.points_into(tensor)
            ]

        def step(stream: streams.Stream) -> None:
            outcome = HostResult([launch._replace(stream=stream.handle)], None, "")
            replay = HostCall(name, program, {}, lambda host, sizes: outcome, lambda: None, run)
            replay.tensors = alive(own)
            replay.pointers = pointers
            alive(lent)  # for its fault. A replay finds by itself what is still lent
            run(replay)

        return step

    def has_refused(self, error: BaseException) -> bool:
        """Whether an error is the host function's own objection to its arguments."""
        return error is self._host_error and not isinstance(error, CuteUtilsError)
