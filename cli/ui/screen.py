"""What a view does its work through: it runs calls, and shows panels as they become ready."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from ...common.errors import InputError
from ...common.jobs import Progress
from ..report.content import Section
from .calls import Call, Runner
from .controls import Control, Group
from .trays import RackPicture

ResultT = TypeVar("ResultT")


class Panel(NamedTuple):
    name: str
    section: Section
    calls: Sequence[Call[Any]]
    """Those that give its figures."""
    status: str
    """How far to trust them, in the commands' words."""
    rack: RackPicture | None = None


@dataclass(frozen=True)
class Screen:
    runner: Runner
    progress: Progress
    show: Callable[[Sequence[Panel]], None]
    rest: Callable[[str, float], None]
    """Tells an empty control the value that the command chose for it."""

    async def run(self, doing: str, call: Call[ResultT]) -> ResultT:
        self.progress(doing)
        return await self.runner.run(call, lambda detail: self.progress(f"{doing}: {detail}"))

    async def compare(self, doing: str, own: Call[ResultT], other: Call[ResultT]) -> tuple[ResultT, ResultT | str]:
        """Both run at once. A refusal of the other is no fault of the user's choice, so its cause stands for it."""

        async def beside() -> ResultT | str:
            try:
                return await self.runner.run(other, self.progress)
            except InputError as error:
                return str(error)

        task = asyncio.create_task(beside())
        try:
            result = await self.run(doing, own)
            self.progress(f"{doing}: 1 of 2 done")
            return result, await task
        finally:
            task.cancel()


class View(NamedTuple):
    title: str
    lead: str
    groups: Sequence[Group]
    fill: Callable[[Mapping[str, Any], Screen], Awaitable[None]]

    @property
    def controls(self) -> list[Control]:
        return [control for group in self.groups for control in group.all_controls()]
