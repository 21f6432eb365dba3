import io
import os
import shutil
import unicodedata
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
    expect(legend.filter(has_text="Cluster 1")).to_have_count(1)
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
    dots = "plot.data.filter(t => /^[0-9]/.test(t.legendgroup)).flatMap(t => t.x)"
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


NUMBERS = {"E01": "07784425582", "E02": "+393331234567", "E03": "José", "E04": "Josette"}


@pytest.fixture(scope="module")
def case_report(tmp_path_factory):
    case = lsm.simulate_case()
    egos = [NUMBERS.get(ego, ego) for ego in case.egos]
    fit = quick_fit(lsm.read_edges(case.log.replace(NUMBERS), egos, time="time"))
    roles = {ego: f"role {k % 24}" for k, ego in enumerate(egos)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(figures, "EXHIBITS", ())
        fit.report(path := tmp_path_factory.mktemp("case") / "report.html", colour=roles)
    return case, fit, path.as_uri()


@pytest.fixture
def page(browser, case_report):
    page, errors = browser.new_page(offline=True, viewport={"width": 900, "height": 900}), []
    page.on("pageerror", errors.append)
    page.goto(case_report[2])
    page.wait_for_selector(".annotation-text")
    yield page
    page.close()
    assert not errors


def test_search_takes_any_spelling_and_lists_several_matches(page):
    for label, spellings in {
        "07784425582": ["07784 425582", "+447784425582", "+44 (0)7784-425582", "425 582"],
        "+393331234567": ["333 1234567", "0039 333 123 4567"],
        "José": ["jose", " JOSÉ "],
    }.items():
        for typed in spellings:
            page.fill("#search", typed)
            assert page.inner_text("#profile h2") == f"Profile of {label}"
    page.fill("#search", "jos")
    assert sorted(page.locator("#found a").all_inner_texts()) == ["Josette", "José"]
    page.click("#found a >> text=Josette")
    assert page.inner_text("#profile h2") == "Profile of Josette"
    page.fill("#search", "E24")  # whose role is too rare for a colour
    assert "role 23" in page.inner_text("#found")


def test_a_profile_agrees_with_python_and_draws_the_number_with_its_ties(page, case_report):
    case, fit, _ = case_report
    page.click(f"#targets a >> text={case.supplier}")
    rows = [row.split("\t") for row in page.locator("#profile tbody tr").all_inner_texts()]
    assert {row[0]: row[3:] for row in rows} == {
        one.Index: [*map(str, (one.calls, one.calls_out, one.calls_in)), *days]
        for one in fit.profile(case.supplier).query("relation == 'contact'").itertuples()
        for days in [[f"{when:%Y-%m-%d}" for when in (one.first_seen, one.last_seen)]]
    }
    drawn = "meta => plot.data.find(t => t.meta == meta).x.filter(x => x !== null)"
    own = fit.alter_positions().loc[case.supplier, "z1"]
    assert page.evaluate(drawn, "found") == pytest.approx([own], abs=1e-3)
    assert len(page.evaluate(drawn, "own ties")) == 2 * len(rows)


def test_the_first_screen_has_the_findings_and_the_map_labels_whom_they_name(page, case_report):
    case = case_report[0]
    assert page.locator("#trust").bounding_box()["y"] < 900
    named = {"07784425582", case.broker, case.supplier, *case.handover}
    assert all(label in page.inner_text("#findings") for label in named)
    assert named <= set(page.locator(".annotation-text").all_text_contents())


def test_a_hidden_group_loses_its_labels_and_the_legend_outlasts_a_colouring(page, case_report):
    from playwright.sync_api import expect

    page.select_option("#colour-by", "Cluster")
    leader = page.locator(".annotation-text", has_text="07784425582")
    expect(leader).to_have_count(1)
    for name in (f"Cluster {case_report[1].clusters()['cluster'][NUMBERS['E01']]}", "Ties"):
        page.locator(".traces", has_text=name).locator(".legendtoggle").click()
        page.wait_for_function(f"plot.data.some(t => t.name == '{name}' && t.visible !== true)")
    expect(leader).to_have_count(0)
    page.select_option("#colour-by", "Attribute")
    assert page.evaluate("plot.data.find(t => t.name == 'Ties').visible") == "legendonly"


CUT_OFF = """() => [...document.querySelectorAll("td")].filter((cell) => {
  const { right, width } = cell.getBoundingClientRect();
  return !width || right > document.documentElement.clientWidth + 1;
}).map((cell) => cell.textContent)"""


@pytest.mark.parametrize("width", [390, 780])
def test_every_table_and_the_map_fit_a_narrow_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.reload()
    page.fill("#search", "E25")
    assert page.locator("table").count() > 12
    assert page.evaluate(CUT_OFF) == []
    area = page.locator(".nsewdrag").bounding_box()
    assert min(area["width"], area["height"]) > 270


def test_a_pdf_has_the_map_on_one_page_and_every_column(page):
    from pypdf import PdfReader

    page.set_viewport_size({"width": 700, "height": 800})
    headings = page.locator("th").all_text_contents()
    pdf = PdfReader(io.BytesIO(page.pdf(format="A4")))
    pages = ["".join(one.extract_text().split()) for one in pdf.pages]
    pages = [unicodedata.normalize("NFKC", text) for text in pages]
    (with_map,) = (text for text in pages if "Themap" in text and "Namedalters" in text)
    assert "E25" in with_map
    for heading in set(headings):
        assert "".join(pages).count(heading.replace(" ", "")) >= headings.count(heading)
    page.emulate_media(media="print")
    assert page.evaluate(CUT_OFF) == []
