"""The report in a real browser: at desktop width, at phone width and in print."""

import shutil

import pytest

playwright = pytest.importorskip("playwright.sync_api", reason="needs playwright: pip install '.[test]'")

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "msedge")
A4_CONTENT_WIDTH = 688  # pixels

# Elements whose content is clipped or overflows the page. On a screen, a table may scroll in its own box.
FIND_CLIPPED_ELEMENTS = """mayScroll => [...document.querySelectorAll('body *')].filter(element => {
    if (mayScroll && element.closest('.scroll') && !element.matches('td, th')) return false;
    const box = element.getBoundingClientRect();
    const outside = !element.closest('.scroll') && (box.left < 0 || box.right > innerWidth);
    return outside || (element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1);
}).map(element => element.outerHTML.slice(0, 200))"""


@pytest.fixture(scope="module")
def browser():
    executable = next(filter(None, map(shutil.which, BROWSERS)), None)
    if executable is None:
        pytest.skip(f"needs a browser on the PATH: one of {', '.join(BROWSERS)}")
    with playwright.sync_playwright() as driver:
        arguments = ["--disable-background-networking", "--disable-component-update"]
        yield driver.chromium.launch(executable_path=executable, args=arguments)


@pytest.mark.parametrize("run", ["reproduced_run", "special_names_run"])
def test_the_page_is_not_clipped_at_any_width(browser, run, request):
    uri, problems = (request.getfixturevalue(run) / "report.html").as_uri(), []
    page = browser.new_page()
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda details: problems.append(details))
    page.on(
        "request",
        lambda page_request: (
            page_request.url == uri or page_request.url.startswith("data:") or problems.append(page_request)
        ),
    )
    page.goto(uri)
    collapsed = page.locator("details table").first
    assert not collapsed.evaluate("table => table.checkVisibility()")

    page.set_viewport_size({"width": A4_CONTENT_WIDTH, "height": 1000})
    page.emulate_media(media="print")
    assert collapsed.evaluate("table => table.checkVisibility()")
    assert page.evaluate(FIND_CLIPPED_ELEMENTS, False) == []

    page.emulate_media(media="screen")
    page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
    for width in (1440, 360):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(FIND_CLIPPED_ELEMENTS, True) == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.evaluate("[...document.links].every(link => document.querySelector(link.hash))")
    assert problems == []
