"""Helpers for tests that read an HTML report."""

import re
from html.parser import HTMLParser

HTML_INJECTION = '<script>alert(1)</script><img src=x onerror="a">&amp;{{ 7*7 }}'

# Attributes that can neither run code nor load a resource.
_ALLOWED_ATTRIBUTES = {
    *("lang", "charset", "name", "content", "http-equiv", "class", "title", "role", "aria-label"),
    *("aria-hidden", "colspan", "rowspan", "width", "height", "viewbox", "d", "x", "y", "dy", "rx"),
    "transform",
}


class _ReportParser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags = set()
        self.attributes = []
        self.tokens = []

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs

    def handle_data(self, data):
        self.tokens += data.split()


def read_report_text(path):
    """Assert that the report is self-contained, script-free and finite, and return its text."""
    html = path.read_text(encoding="utf-8")
    parser = _ReportParser()
    parser.feed(html)
    assert "svg" in parser.tags
    assert not parser.tags & {"script", "img", "link", "iframe"}
    for name, value in parser.attributes:
        is_page_link = name == "href" and re.fullmatch(r"cases/[\w-]+\.html", value)
        assert name in _ALLOWED_ATTRIBUTES or is_page_link
    assert "url(" not in html
    assert "@import" not in html
    # No SVG path command contains an "n", but "nan" and "inf" do.
    assert not [value for name, value in parser.attributes if name == "d" and "n" in value]
    assert not {"None", "nan"} & set(parser.tokens)
    return " ".join(parser.tokens)
