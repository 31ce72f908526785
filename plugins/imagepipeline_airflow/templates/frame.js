// A browser keeps Airflow's whole page for Back, with this frame in it, whatever our headers say. The user
// may have logged out by then, so the page leaves nothing behind and asks the server again.
addEventListener("pagehide", (event) => event.persisted && document.body.replaceChildren());
addEventListener("pageshow", (event) => event.persisted && location.reload());

// A picture has a page of its own. The way back from it, by its link or by Back, ends at its thumbnail.
addEventListener("click", (event) => {
  const link = event.target.closest("a[id^='picture-']");
  if (link) {
    history.scrollRestoration = "manual";
    history.replaceState(history.state, "", `#${link.id}`);
  }
});
addEventListener("pageshow", () => {
  const link = location.hash.startsWith("#picture-") && byId(location.hash.slice(1));
  if (link) {
    link.closest("details")?.setAttribute("open", "");
    link.scrollIntoView({ block: "center" });
  }
});

// Airflow shows these pages in a frame of its own origin.
if (parent !== window) {
  // The frame may open no tab and may not leave Airflow, so Airflow's document follows such links.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[target]");
    if (link) {
      event.preventDefault();
      const { href, target, rel } = link;
      Object.assign(parent.document.createElement("a"), { href, target, rel }).click();
    }
  });

  // "Models" in the side bar changes Airflow's address, and leaves the frame where it is.
  const toTheList = (event) => {
    const link = event.target.closest("a[href$='/plugin/imagepipeline']");
    if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      location.replace(link.pathname.replace(/plugin\/imagepipeline$/, "imagepipeline/"));
    }
  };
  const outside = parent.document;
  outside.addEventListener("click", toTheList);
  addEventListener("pagehide", () => outside.removeEventListener("click", toTheList));
}
