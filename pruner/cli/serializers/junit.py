"""Serializes the report of `pruner check` as JUnit XML."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from pruner.audit.rules.findings import Report
from pruner.util.text_format import escape_control_characters


def serialize_report(report: Report) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name="pruner check")
    properties = SubElement(suite, "properties")
    SubElement(
        properties, "property", name="config", value=escape_control_characters(report.config or "")
    )
    for finding in report.findings:
        tag = "failure" if finding.severity == "error" else "system-out"
        name = f"{finding.location} {finding.subject}".rstrip()
        _add_test_case(suite, finding.rule, name, tag, f"{finding.message}. {finding.remedy}")
    for problem in report.problems:
        _add_test_case(suite, "not-checked", problem.location, "error", problem.cause)
    reported_files = {finding.file for finding in report.findings}
    reported_files.update(problem.file for problem in report.problems)
    for file in report.files:
        if file not in reported_files:
            _add_test_case(suite, "clean", file)
    suite.set("tests", str(len(suite.findall("testcase"))))
    suite.set("failures", str(len(suite.findall("*/failure"))))
    suite.set("errors", str(len(suite.findall("*/error"))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "us-ascii", xml_declaration=True)
    return document.decode()


def _add_test_case(suite: Element, group: str, name: str, tag: str = "", message: str = "") -> None:
    """Append a test case to `suite`. If `tag` is given, a child of that type holds `message`."""
    test_case = SubElement(
        suite, "testcase", classname=f"pruner.{group}", name=escape_control_characters(name)
    )
    if tag:
        attributes = {} if tag == "system-out" else {"message": escape_control_characters(message)}
        SubElement(test_case, tag, attributes).text = escape_control_characters(message)
