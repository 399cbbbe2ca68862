"""The figures, in real headless Chromium."""

import re
import shutil
from pathlib import Path

import optuna
import pytest
from playwright.sync_api import expect, sync_playwright

from study.analysis import analyse
from study.views.page import Chapter, render_report
from study.views.sections import Section, study_sections
from study.views.style import PAPER, TEXT, figure
from tests.analysis.studies import random_study
from tests.launches import Launch, load
from tests.requirements import missing
from tests.views.servers import listening

LAYOUT_FAULTS = Path(__file__).with_name("layout.js").read_text().strip().removesuffix(";")
PLAIN = ("-c", "from optuna_dashboard._cli import main; main()")
CARDS = "[id^='user-defined-plot:sensitivity-']"
MARKUP = "</script><img src=x><a href='#x'>link</a>"


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        missing("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def page(browser):
    page = browser.new_page(viewport={"width": 1280, "height": 720})
    errors = []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    yield page
    page.close()
    assert errors == []


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launch")
    flags = ("--name", "a", "--dataset", "digits", "--n-trials", 24, "--epochs", 3, "--compile", "off", "--seeds", 2)
    flags += ("--optimizer", "sgd-sa,sgd-g2,adam", "--top", 1, "--selection-seeds", 1)
    Launch(url := f"sqlite:///{folder}/study.db", flags, folder / "log", module="study.compare").finish()
    return url


@pytest.fixture
def launched(compared, command, url):
    command("copy", "--storage", compared, "--to", url)
    return url


def open_study(page, address, name):
    page.goto(address)
    page.get_by_text(re.compile(rf"\d+\. {name}$")).click()


def contrast(*colours):
    """WCAG's, of two colours as (r, g, b)."""

    def luminance(colour):
        linear = [c / 255 / 12.92 if c < 11 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in colour]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    return max(map(luminance, colours)) / min(map(luminance, colours))


def colour_of(page, selector, part):
    style = page.locator(selector).first.evaluate(f"node => getComputedStyle(node).{part}")
    return [float(number) for number in re.findall(r"[\d.]+", style)[:3]]


def drawn_titles(page, selector, at_least):
    figures = page.locator(selector)
    expect(figures.nth(at_least - 1).locator(".gtitle")).to_be_visible(timeout=60_000)
    titles = []
    for one in figures.all():
        titles.append(one.locator(".gtitle").text_content())
        assert one.locator(".trace, .hm, .annotation").count() > 0, titles[-1]
    return titles


def test_the_plain_dashboard_draws_the_figures_and_says_why_its_own_chart_differs(compared, page):
    with listening(*PLAIN, compared) as address:
        open_study(page, address, "a-sgd-sa")
        titles = " ".join(drawn_titles(page, CARDS, 10))
        expect(page.get_by_text("PED-ANOVA")).to_have_count(1)
        expect(page.locator(".ytitle").first).to_have_text("validation loss")
        page.goto("about:blank")
    for title in ("Findings", "Which parameters matter", "Near the best", "T0 × α", "Annealing", "learning curves"):
        assert title in titles


@pytest.mark.slow
def test_the_answer_comes_first_and_every_figure_is_legible(launched, page):
    with listening("-m", "study.dashboard", "--storage", launched) as address:
        for name, term in (("a-sgd-g2", "β"), ("a-sgd-sa", "H = [")):
            open_study(page, address, name)
            expect(page.locator("#answer tr").last).to_be_in_viewport(ratio=1, timeout=30_000)
            expect(page.locator("#answer")).to_contain_text(term)
            expect(page.locator("#answer")).to_contain_text(f"loss {analyse(load(launched, name)).expected.value:.4f}")
            assert drawn_titles(page, CARDS, 8)[0].startswith("Findings")
            expect(page.locator("#graph-hyperparameter-importances .point").first).to_be_visible(timeout=30_000)
            assert page.evaluate(LAYOUT_FAULTS, "[id^='user-defined-plot:'], #graph-hyperparameter-importances") == []
        for _ in ("light", "dark"):
            assert contrast(colour_of(page, "#answer td", "color"), colour_of(page, "body", "backgroundColor")) >= 4.5
            page.get_by_title("Dark Mode").click()
        assert contrast(bytes.fromhex(TEXT[1:]), bytes.fromhex(PAPER[1:])) >= 4.5
        with page.expect_popup() as opened:
            page.get_by_role("link", name="Full report").click()
        report = opened.value
        expect(report.get_by_role("heading", name="a-sgd-sa", exact=True)).to_be_in_viewport(timeout=60_000)
        assert report.locator("h2").first.text_content() == "a: verdict" and report.locator("nav a").count() == 4
        assert len(drawn_titles(report, ".figure", 20)) > 20 and report.evaluate(LAYOUT_FAULTS, ".figure") == []
        page.get_by_title("Trials (List)").click()
        expect(page.get_by_text("best_epoch")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 1280
        page.goto("about:blank")


@pytest.mark.slow
def test_a_read_only_dashboard_offers_no_change_says_why_and_stays_current(launched, page):
    study = load(launched, "a-adam")
    with listening("-m", "study.dashboard", "--storage", launched) as address:
        page.goto(address)
        expect(page.get_by_text(re.compile(r"\d+\. a-"))).to_have_count(3)
        expect(page.get_by_text("start with --writable")).to_be_visible()
        expect(page.get_by_role("button", name=re.compile("Create|rename|delete"))).to_have_count(0)
        study.add_trials(study.trials[:5])
        open_study(page, address, "a-adam")
        expect(page.locator("#answer h2")).to_have_text("Recommended setting after 29 trials", timeout=30_000)
        expect(page.locator(CARDS).first).to_contain_text("after 29 trials", timeout=30_000)
        page.get_by_title("Note").click()
        expect(page.get_by_role("heading", name="Note")).to_be_visible()
        expect(page.get_by_test_id("EditIcon")).to_be_hidden()
        page.goto(f"{address}/report")
        expect(page.get_by_text("This verdict is older than its studies")).to_be_in_viewport()
    assert load(launched, "a-adam").user_attrs["analysed_trials"] == 24


@pytest.mark.slow
def test_notes_are_saved_and_a_deleted_study_leaves_nothing_to_the_next(url, page):
    storage = optuna.storages.RDBStorage(url.replace("postgres://", "postgresql+psycopg://"))
    random_study(lambda trial: trial.suggest_float("first", 0, 1), 12, storage=storage, study_name="old")
    with listening("-m", "study.dashboard", "--storage", url, "--writable") as address:
        open_study(page, address, "old")
        expect(page.locator("#answer")).to_contain_text("first", timeout=30_000)
        page.get_by_title("Note").click()
        for text in ("one", "two"):
            page.get_by_test_id("EditIcon").click()
            page.locator("textarea").first.fill(text)
            page.get_by_role("button", name="Save").click()
            expect(page.get_by_role("button", name="Save")).to_have_count(0)
            expect(page.get_by_text(text, exact=True)).to_be_visible()
        page.get_by_title("Return to the top page").click()
        page.get_by_role("button", name="delete study").click()
        page.get_by_role("button", name="Yes").click()
        expect(page.get_by_text(re.compile("Success.* delete"))).to_be_visible()
        random_study(lambda trial: trial.suggest_float("second", 0, 1), 12, storage=storage, study_name="new")
        open_study(page, address, "new")
        expect(page.locator("#answer")).to_contain_text("second", timeout=30_000)
        page.get_by_title("Smart Selection").click()
        expect(page.get_by_text("Param second").first).to_be_visible()
        expect(page.get_by_text("Param first")).to_have_count(0)
        page.goto("about:blank")


def test_a_dashboard_waits_for_the_first_launch(start, sqlite_url):
    dashboard = start(sqlite_url, "--port", 0, module="study.dashboard")
    dashboard.until(lambda: "Waiting" in dashboard.output)
    optuna.create_study(storage=sqlite_url)
    dashboard.until(lambda: "Dashboard: http" in dashboard.output)


def test_the_report_needs_no_network_and_keeps_users_text_as_text(page, tmp_path):
    def objective(trial):
        return trial.suggest_float(MARKUP[9:], 0, 1) + len(trial.suggest_categorical("<b>k</b>", ["<i>a</i>", "<br>"]))

    study = random_study(objective, 30, study_name=MARKUP)
    study.set_user_attr("definition", {MARKUP: MARKUP})
    extra = Section("Comparison", [MARKUP], [["name"], [MARKUP]], {"one": figure("Extra", "", [{"y": [1, 2]}])})
    path = tmp_path / "report.html"
    small = random_study(objective, 3)
    chapters = [
        Chapter(key, one.study_name, study_sections(one, analyse(one))) for key, one in (("a", study), ("b", small))
    ]
    path.write_text(render_report([*chapters, Chapter("c", "More", [extra])]), encoding="utf-8")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())

    drawn_titles(page, ".figure", 5)
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    assert page.locator("h2").first.text_content() == page.locator("nav a").first.text_content() == MARKUP
    expect(page.locator("#b")).to_contain_text("The best 3 of 3")
    assert page.locator("img, section a[href='#x'], svg text a").count() == 0
    assert {"<b>k</b>", "<i>a</i>", "<br>"} <= set(page.locator("svg text").all_text_contents())
