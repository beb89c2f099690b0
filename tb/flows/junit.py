"""JUnit XML, for a CI server to show."""

from collections.abc import Sequence
from xml.etree import ElementTree

from ...common.files import PathLike, replacing


def write_junit(path: PathLike, cases: Sequence[tuple[str, str, str | None]]) -> None:
    """Each case is its class, its name, and its failure if it has one."""
    failures = sum(failure is not None for _, _, failure in cases)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="bit2rack", tests=str(len(cases)), failures=str(failures))
    for group, name, failure in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=group, name=name)
        if failure is not None:
            ElementTree.SubElement(case, "failure", message=failure.splitlines()[0]).text = failure
    with replacing(path) as file:
        ElementTree.ElementTree(root).write(file, encoding="utf-8", xml_declaration=True)
