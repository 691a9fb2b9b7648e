"""Reading a report as a browser would, and small studies to report on."""

import io
from collections import Counter
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text

import calibra


class Page(HTMLParser):
    """The tags, the attributes, and the text of each section and figure by its id."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self.attributes, self.text, self._open = html, Counter(), [], {}, []
        self.feed(html)

    @classmethod
    def of(cls, result):
        return cls(result.report().read_text(encoding="utf-8"))

    @property
    def figures(self):
        return [name.removeprefix("figure-") for name in self.text if name.startswith("figure-")]

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.attributes += attributes
        if tag in ("section", "figure", "header"):
            self._open.append(dict(attributes).get("id", tag))

    def handle_endtag(self, tag):
        if tag in ("section", "figure", "header"):
            self._open.pop()

    def handle_data(self, data):
        for name in self._open:
            self.text[name] = self.text.get(name, "") + " " + " ".join(data.split())


def line(parameters):
    time = np.linspace(0, 4, 17)
    return {"time": time, "y": parameters["start"] + parameters["slope"] * time}


TIMES = [0.0, 1.0, 2.0, 3.0, 4.0]
VALUES = [1.1, 2.9, 5.2, 6.9, 9.0]


def line_study(sd=0.2, **changes):
    tables = {
        "simulator": line,
        "parameters": {"start": {"bounds": [-5, 5]}, "slope": {"bounds": [0.1, 10], "scale": "log"}},
        "data": {"table": {"output": ["y"] * 5, "time": TIMES, "value": VALUES, "sd": [sd] * 5}},
    }
    return calibra.Study(**tables | changes)


def run(study, folder):
    return calibra.run(study, store=folder / "study.zarr", workers=1)


def assert_readable(figure):
    """No two texts overlap, and none leaves the figure."""
    figure.savefig(io.BytesIO(), format="raw", dpi=figure.dpi)
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1)) for text in texts]
    assert boxes
    assert [text for text, box in boxes if figure.bbox.padded(1).count_contains(box.corners()) < 4] == []
    assert [(one, other) for (one, a), (other, b) in combinations(boxes, 2) if a.overlaps(b)] == []
