
// A page with an element "live" follows the server. A run that has ended may be cleared, so it never stops.
if (byId("live")) {
  const PAUSE_MS = 3000;
  const follow = async () => {
    if (!document.hidden) {
      const text = await fetch(location.href).then((reply) => reply.text(), () => null);
      const { body } = new DOMParser().parseFromString(text, "text/html");
      // Replacing what has not changed would drop the reader's selection.
      if (text && body.innerHTML !== document.body.innerHTML) document.body.replaceChildren(...body.childNodes);
    }
    setTimeout(follow, PAUSE_MS);
  };
  setTimeout(follow, PAUSE_MS);
}
