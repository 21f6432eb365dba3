import os
import shutil
from dataclasses import replace

import pytest

import torchlsm as lsm
from experiments.over_time import Case
from tests.networks import quick_fit
from torchlsm.report import figures

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "chrome"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not on PATH")

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LABELS = ("<b>x</b>", "</script><i>", "$a_b$", "a&amp;b", "محمد", "Иван", "+393331234567", "007")


@pytest.fixture(scope="module")
def browser():
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # root cannot have the sandbox
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=QUIET, chromium_sandbox=not is_root
        )


@pytest.mark.parametrize(("dim", "n_alters"), [(2, 60), (1, 0)])
def test_search_finds_a_node_with_no_error_or_request(
    browser, tmp_path, monkeypatch, dim, n_alters
):
    from playwright.sync_api import expect

    monkeypatch.setattr(figures, "EXHIBITS", figures.EXHIBITS[-1:])
    network = replace(lsm.simulate(8, n_alters)[0], egos=LABELS)
    fit, path = lsm.fit(network, dim, preset="paper", restarts=1), tmp_path / "report.html"
    fit.report(path, colour=dict(zip(LABELS, ["<u>red</u>", "blue"] * 3, strict=False)))
    page, errors, requests = browser.new_page(offline=True), [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", errors.append)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    legend, labels = page.locator(".legendtext"), page.locator(".annotation-text")
    expect(legend).to_contain_text(["<u>red</u>", "blue", "other or unknown"])
    page.select_option("#colour-by", "Cluster")
    expect(legend.last).to_contain_text("Cluster")
    for typed, label in (("<B>X", LABELS[0]), ("script", LABELS[1]), ("amp", LABELS[3])):
        page.fill("#search", typed)
        expect(page.locator("#found")).to_contain_text(f"{label} · Attribute")
        expect(labels.last).to_have_text(label)
    mark = page.evaluate("plot.layout.annotations.at(-1).x")
    assert mark == pytest.approx(fit.positions().loc[LABELS[3], "z1"], abs=1e-3)
    page.fill("#search", "nobody")
    expect(page.locator("#found")).to_contain_text("No label")

    width = "plot.layout.xaxis.range[1] - plot.layout.xaxis.range[0]"
    before = page.evaluate(width)
    page.click("[data-title='Zoom in']")
    assert page.evaluate(width) == pytest.approx(before / 2)
    assert not errors
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def test_the_period_moves_the_egos_within_one_frame(browser, tmp_path, monkeypatch):
    from playwright.sync_api import expect

    monkeypatch.setattr(figures, "EXHIBITS", ())
    network = Case(9, 150, 3, jump=True, quiet=0.2, beta=-1).draw(0)[0]
    fit = quick_fit(replace(network, periods=LABELS[:3]))
    fit.report(path := tmp_path / "report.html")
    page, errors, frames = browser.new_page(offline=True), [], []
    page.on("pageerror", errors.append)
    page.goto(path.as_uri())
    dots = "plot.data.filter(t => t.legendgroup && t.mode == 'markers').flatMap(t => t.x)"
    for period in (LABELS[0], LABELS[2]):
        page.select_option("#period", label=period)
        shown = fit.positions(period)["z1"][fit.network.observed()[period]]
        assert sorted(page.evaluate(dots)) == pytest.approx(sorted(shown), abs=1e-3)
        frames.append(page.evaluate("plot.layout.xaxis.range"))
    assert len(shown) == 7
    assert frames[0] == pytest.approx(frames[1])
    page.fill("#search", fit.network.observed()[LABELS[2]].idxmin())
    expect(page.locator("#found")).to_contain_text("Not observed in this period")
    assert not errors
