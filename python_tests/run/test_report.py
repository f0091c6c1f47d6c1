import statistics
from html.parser import HTMLParser

import toy

from seqirl.run.report import results_table


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text.append(data)


def test_the_page_is_self_contained_and_tokens_stay_text():
    page = Page((toy.learned_run().directory / "report.html").read_text(encoding="utf-8"))
    assert "<script>" in page.text
    assert "script" not in page.tags
    assert page.tags.count("svg") == 7
    assert all(link.startswith("#") for link in page.links)


def test_seeds_are_averaged_and_shared_stages_count_once(tmp_path):
    runs = [toy.train(tmp_path / str(seed), {"seed": seed}) for seed in (0, 1)]
    runs.append(toy.train(tmp_path / "slow", {"policy": {"learning_rate": 1e-4}}, reuse=tmp_path / "0"))
    header, *lines = results_table(runs)
    assert header[2:] == ["MLE", "anchored", f"anchored ({tmp_path / 'slow'})", "real data"]
    nll = [
        row["held_out_nll"]
        for run in runs[:2]
        for row in run.results
        if (row["name"], row.get("temperature")) == ("MLE", 1)
    ]
    cells = next(line[2:] for line in lines if line[1].startswith("Held-out"))
    assert cells[0] == f"{statistics.mean(nll):.2f} ± {statistics.stdev(nll):.2f}"
    assert ["±" in cell for cell in cells] == [True, True, False, False]
