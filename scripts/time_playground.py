"""Time a playground's keystrokes in Chromium: python scripts/time_playground.py MODEL [TEXT]"""

import shutil
import statistics
import sys
from tempfile import TemporaryDirectory

from playwright.sync_api import expect, sync_playwright

from maskdec.inspection.playground import write_playground
from maskdec.loading import load_model

TEN_DIGITS = "5867439512+4395867123"
KEYSTROKES = 20
# From the keystroke to the end of the first frame with its answer, and the longest that the page was deaf meanwhile.
KEYSTROKE = """(text) => new Promise((done) => {
    const start = performance.now();
    let [beat, longest] = [start, 0];
    const listen = () => ([longest, beat] = [Math.max(longest, performance.now() - beat), performance.now()]);
    const timer = setInterval(listen, 5);
    new MutationObserver((_, observer) => {
        if (document.body.ariaBusy === "true") return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => {
            listen();
            clearInterval(timer);
            done([beat - start, longest]);
        }));
    }).observe(document.body, { attributeFilter: ["aria-busy"] });
    byId("text").value = text;
    ask({ text, step: null });
})"""


def main(model: str, text: str = TEN_DIGITS) -> None:
    with TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        site = write_playground(*load_model(model), folder, offline=True)
        page.goto(f"{site.as_uri()}#unfamiliar=yes")
        expect(page.locator("body")).to_have_attribute("aria-busy", "false", timeout=60_000)
        count = KEYSTROKES if len(text) < 50 else 2
        for title in "unedited", "with the causal mask off":
            times = [page.evaluate(KEYSTROKE, f"{text[:-1]}{index % 10}") for index in range(count)]
            follows, deaf = zip(*times, strict=True)
            print(
                f"{title}: follows in {statistics.median(follows):.0f} ms (at worst {max(follows):.0f}),",
                f"busy for at most {max(deaf):.0f} ms at a time. {page.inner_text('#refusal')}",
            )
            page.evaluate("remember({ off: 'decoder' })")


if __name__ == "__main__":
    main(*sys.argv[1:])
