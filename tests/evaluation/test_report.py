import shutil

import pytest
from playwright.sync_api import sync_playwright

from hf_tokext import evaluate, train
from tests.conftest import missing
from tests.support.tiny import TEXT

HOSTILE = "</script><img src=x onerror=alert(1)> {{ 7*7 }} $\\frac$ 中文 العربية 👨‍👩‍👧"


@pytest.fixture(scope="module")
def report(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    train(TEXT, folder / "words", vocab_size=400, words=["</script>"], evidence=False)
    tokenizers = {"<b>$\\x$<svg>": tiny("llama"), "词表": folder / "words", "bytes": tiny("byte-bpe")}
    evaluate(tokenizers, {"<i>corpus": [HOSTILE], "second": TEXT}, html=folder / "report.html")
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        missing("needs Chromium: apt-get install chromium")
    with sync_playwright() as playwright:
        # Chromium's own background traffic resolves no name, and so goes nowhere.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=path, args=arguments, chromium_sandbox=False)


@pytest.mark.parametrize(("width", "scheme"), [(1200, "light"), (360, "dark")])
def test_the_report_opens_offline_and_keeps_text_as_text(browser, report, width, scheme):
    page = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=scheme)
    events = []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", events.append)
    page.goto(report.as_uri())
    assert events == [report.as_uri()]
    assert page.locator("script, img, i").count() == 0 and page.locator("svg").count() == 6
    assert page.locator("#corpus-1 .tokens").all_text_contents() == [HOSTILE] * 3
    assert "<b>$\\x$<svg>" in page.locator("svg text").all_text_contents()
    assert "</script>" in page.locator("section:last-of-type .chips").first.text_content()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (background == "rgb(255, 255, 255)") == (scheme == "light")
