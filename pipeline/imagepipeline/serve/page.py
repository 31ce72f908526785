"""The page on which people try the model."""

from starlette.responses import HTMLResponse

from imagepipeline.artifacts.novelty import NOVEL
from imagepipeline.report.rendering import script, templates


def page() -> HTMLResponse:
    """Returns the same page for any model, since it is served without a token."""
    own = script(__package__, "server.js", "answers.js", "heat.js", "files.js")
    policy = (
        f"default-src 'none'; script-src {own.source}; style-src 'unsafe-inline'; img-src blob: data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'"
    )
    text = templates(__package__).get_template("index.html").render(script=own, novel=NOVEL)
    return HTMLResponse(text, headers={"Content-Security-Policy": policy})
