"""Writing JUnit XML, for a CI server to show."""

import re
from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

from ...common.files import PathLike, replacing

_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Case(NamedTuple):
    group: str
    name: str
    seconds: float
    failure: str | None
    broke_off: bool
    """It failed by no check, which JUnit calls an error."""
    output: str = ""


def write_junit(path: PathLike, cases: Sequence[Case]) -> None:
    failed = [case for case in cases if case.failure is not None]
    totals = {
        "tests": str(len(cases)),
        "failures": str(sum(not case.broke_off for case in failed)),
        "errors": str(sum(case.broke_off for case in failed)),
        "time": f"{sum(case.seconds for case in cases):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals, name="bit2rack")
    for group, name, seconds, failure, broke_off, output in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name, time=f"{seconds:.3f}")
        if failure is not None:
            text = _NOT_XML.sub("\ufffd", failure)  # a user's design may print anything
            ElementTree.SubElement(
                case, "error" if broke_off else "failure", message=text.partition("\n")[0]
            ).text = text
        if output:
            ElementTree.SubElement(case, "system-out").text = _NOT_XML.sub("\ufffd", output)
    with replacing(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
