"""Corrections of pictures that are known only once they have been downloaded."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from tests.support.sources import column, listed, photo, write_files


def test_a_row_follows_its_sha1_to_another_url_and_nothing_unused_is_fetched(store, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    labels = {"moved": "cat", "taken": "cat", "kept": "dog", "unlabelled": "", "excluded": "dog"}
    files = partial(SimpleHTTPRequestHandler, directory=write_files(tmp_path / "site", [*labels, "pool"]))
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}/"
        moved, gone = (hashlib.sha1(photo(number)).hexdigest() for number in (0, 99))
        texts = {
            "manifest": "url,label\n" + "".join(f"{site}{name},{label}\n" for name, label in labels.items()),
            "corrections": f"key,label,path,sha1\n{site}taken,dog,,{moved}\nx,dog,{site}pool,{gone}",
            "exclude": f"{site}excluded",
        }
        for name, text in texts.items():
            (tmp_path / f"{name}.csv").write_text(text)
        source = {name: tmp_path / f"{name}.csv" for name in texts}
        listing = listed(store, **source, unlabelled="skip", web={"hosts": ["127.0.0.1"]})
        server.shutdown()
    assert column(listing, "label") == {f"{site}moved": "dog", f"{site}taken": "cat", f"{site}kept": "dog"}
    assert listing.downloaded == 4  # Those three, and the pool's, which turns out to be another picture.
