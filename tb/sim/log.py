"""What a simulator's log says: which test was running, and what the design itself reported."""

import re
from pathlib import Path
from typing import NamedTuple

from .heartbeat import LOG_FILE
from .verilog import Verilog

_MOST_BYTES_OF_A_FAULT = 16 << 20
_TEST_START = re.compile(r"cocotb\.regression +running \S*?(\w+) \(\d+/\d+\)")
_PLACE = r"(?P<place>[^\n]+?:\d+)"
# A message goes on until a line of Verilator's own, or of cocotb's, which begins with the time.
_MORE_LINES = r"(?:\n(?![%\n]|-Info| *[\d.-]+ns ).*)*"
_REPORTED = "the design reported an error at {place}: {text}"
_UNREAD = "the design could not read {text}; only a file with a constant name travels with it"
_MESSAGES = [
    # Icarus prints $error, $fatal and a failed assertion alike, and ends each with the time.
    (
        rf"(?:ERROR|FATAL): {_PLACE}: (?P<text>(?:(?!\n(?:ERROR|FATAL|WARNING|INFO): [^\n]+:\d+: )(?s:.))*?)\n +Time: ",
        _REPORTED,
    ),
    (rf"^{_PLACE}: (?P<text>\$finish|\$stop)\S* called at", "the design called {text} at {place}"),
    # The next three are Verilator's.
    (rf"(?:-|%Error:) {_PLACE}: Verilog (?P<text>\$finish|\$stop)", "the design called {text} at {place}"),
    (
        r"%Error.*: (?P<text>[^:\n]*did not converge)",
        "the simulation stopped advancing: Verilator's {text}; look for a loop of zero delay",
    ),
    (rf"%(?:Error|Fatal): {_PLACE}: (?:Assertion failed in [^\s:]+:?)?(?P<text>.*{_MORE_LINES})", _REPORTED),
    (r"(?:ERROR: .*Unable to open |%Warning: )(?P<text>.+?)(?: for reading|:0: \$readmem file not found)", _UNREAD),
    # A design may print any word. Only a line in the form of a simulator's own, or of a Python logger's, is an error.
    (
        r"^(?P<text>(?:\[\d+\] )?%(?:Error|Fatal)(?:-\w+)?: .*|ERROR: [^\n]+?:\d+: \$\w+.*)$",
        "the simulation logged an error: {text}",
    ),
    (r"(?:^|\s)(?P<text>[\d.-]+ns (?:ERROR|CRITICAL) {2,}\S.*)$", "the simulation logged an error: {text}"),
]


class LoggedError(NamedTuple):
    test: str | None
    text: str
    by_a_check: bool
    """It is the design's own $error, $fatal or assertion."""


def read_log(folder: Path, design: Verilog, crash: str | None) -> str:
    """A loop can print hundreds of megabytes before it is ended. Such a run has failed whatever the rest says."""
    with (folder / LOG_FILE).open(errors="replace") as file:
        return design.with_own_names(file.read(_MOST_BYTES_OF_A_FAULT if crash else -1))


def last_test(log: str) -> str | None:
    """The last test that cocotb started."""
    return next(reversed(_TEST_START.findall(log)), None)


def first_alarming_line(log: str) -> str | None:
    """A line that speaks of an error. It fails no run, but the design may have meant it to."""
    found = re.search(r"^.*(?<![A-Za-z])(?:ERROR|FATAL)\b.*", log, re.MULTILINE)
    return found and found[0].strip()[:200]


def first_error(log: str) -> LoggedError | None:
    """Of the patterns that fit the earliest such line, the first and most telling one wins."""
    matches = [(found, form) for pattern, form in _MESSAGES if (found := re.search(pattern, log, re.MULTILINE))]
    if not matches:
        return None
    found, form = min(matches, key=lambda match: log.rfind("\n", 0, match[0].start()))
    words = found.groupdict() | {"text": " ".join(found["text"].split()) or "a check with no message failed"}
    return LoggedError(last_test(log[: found.start()]), form.format(**words), form == _REPORTED)
