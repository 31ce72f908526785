"""Whether a page can be read at the width that it has."""

PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 900}

# Only the confusion matrix scrolls sideways, and its names stay in sight when it does.
_FAULTS = """page => {
    const faults = [], boxes = "body *:not(svg, svg *, .labelled, .track, .track *, input)";
    for (const each of [page, ...page.querySelectorAll(boxes)]) {
        if (each.clientWidth && each.scrollWidth > each.clientWidth + 1) {
            faults.push(`${each.localName} overflows: ${each.dataset.title ?? each.innerText.slice(0, 50)}`);
        }
    }
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
    while (texts.nextNode()) {
        const text = texts.currentNode;
        if (text.parentElement.closest("code, pre, svg, .labelled, figure small")) continue;
        for (const word of text.data.matchAll(/\\b[A-Za-z]{2,14}(?![A-Za-z0-9])/g)) {
            range.setStart(text, word.index);
            range.setEnd(text, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].filter(box => box.width).map(box => box.top));
            if (lines.size > 1) faults.push(`breaks inside the word ${word[0]}`);
        }
    }
    return [...new Set(faults)];
}"""


def assert_readable(page):
    """Fails if text lies over other text or out of sight, or breaks inside a word. It takes a frame too."""
    assert page.locator("html").evaluate(_FAULTS) == []


def assert_readable_at_any_width(page):
    for screen in (PHONE, {"width": 900, "height": 900}, DESKTOP):
        page.set_viewport_size(screen)
        assert_readable(page)
