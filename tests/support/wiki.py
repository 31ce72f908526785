"""A real MediaWiki on loopback, from Debian's `mediawiki`, `php-cli`, `php-sqlite3` and `php-gd`."""

import hashlib
import io
import json
import os
import socket
import sqlite3
import subprocess
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
from PIL import Image

from tests.support import tiny

MEDIAWIKI = Path("/usr/share/mediawiki")
SETTINGS = """
$wgEnableUploads = true;
$wgUploadDirectory = __DIR__ . '/site/images';
$wgUploadPath = '/images';
$wgHashedUploadDirectory = false;
$wgFileExtensions[] = 'wav';
$wgUseImageMagick = false;
$wgMiserMode = true;
$wgUseInstantCommons = false;
$wgPingback = false;
$wgJobRunRate = 0;
$wgDisableSearchUpdate = true;
$wgCacheDirectory = __DIR__ . '/cache';
$wgLocalisationCacheConf['store'] = 'array';
$wgMainCacheType = $wgParserCacheType = CACHE_NONE;
$wgMessageCacheType = $wgSessionCacheType = 'hash';
$wgUseDatabaseMessages = false;
$wgDBservers = [ [
    'type' => 'sqlite', 'dbname' => 'wiki', 'dbDirectory' => __DIR__ . '/data', 'load' => 1,
    'host' => '', 'user' => '', 'password' => '', 'variables' => [ 'synchronous' => 'OFF' ],
] ];
"""


def jpeg(picture):
    buffer = io.BytesIO()
    picture.save(buffer, "JPEG", quality=92)
    return buffer.getvalue()


def pictures(colour, numbers, prefix=None):
    """File names and bytes for `Wiki.add_pictures`, such as "Red 007.jpg"."""
    return {f"{prefix or colour.title()} {n:03d}.jpg": jpeg(tiny.picture(colour, n)) for n in numbers}


def in_categories(*categories):
    return "".join(f"[[Category:{category}]]" for category in categories)


class Wiki:
    def __init__(self, folder, port):
        self.folder, self.origin = folder, f"http://127.0.0.1:{port}"
        self.api = f"{self.origin}/api.php"
        self.environment = os.environ | {
            "MW_CONFIG_FILE": str(folder / "LocalSettings.php"),
            "MW_INSTALL_PATH": str(MEDIAWIKI),
        }

    def settings(self, **settings):
        """A job's `source.commons` for this wiki, without the pace that Wikimedia asks for."""
        limits = {"requests_per_minute": 60_000, "rest_seconds": 0} | settings.pop("limits", {})
        return {"api": self.api, "contact": "tests@example.org", "limits": limits} | settings

    def add_pictures(self, category, files, added="2020-01-01"):
        """Puts {file name: bytes} into a category, as members since the date `added`.

        This writes the rows that an upload would, a hundred times as fast. The pages get no text, so
        use `upload` for a file that is to be edited, moved, deleted or uploaded again.
        """
        with self._database() as database:
            for name, data in files.items():
                self._add_file(database, _key(name), data)
                database.execute(
                    "INSERT INTO categorylinks (cl_from, cl_to, cl_sortkey, cl_timestamp, cl_type)"
                    " SELECT page_id, ?, upper(page_title), ?, 'file' FROM page"
                    " WHERE page_namespace = 6 AND page_title = ?",
                    (_key(category), _timestamp(added), _key(name)),
                )
            database.execute("INSERT OR IGNORE INTO category (cat_title) VALUES (?)", (_key(category),))
            database.execute(
                "UPDATE category SET cat_pages = cat_pages + ?1, cat_files = cat_files + ?1"
                " WHERE cat_title = ?2",
                (len(files), _key(category)),
            )

    def _add_file(self, database, key, data):
        path = self.folder / "site/images" / key
        if path.exists():
            return
        path.write_bytes(data)
        picture = Image.open(io.BytesIO(data))
        database.execute(
            "INSERT INTO page (page_namespace, page_title, page_random, page_touched, page_latest, page_len)"
            " VALUES (6, ?, abs(random() % 1000000000) / 1e9, '20200101000000', 0, 0)",
            (key,),
        )
        database.execute(
            "INSERT INTO image (img_name, img_size, img_width, img_height, img_metadata, img_bits,"
            " img_media_type, img_major_mime, img_minor_mime, img_description_id, img_actor,"
            " img_timestamp, img_sha1)"
            " VALUES (?, ?, ?, ?, ?, 8, 'BITMAP', 'image', ?, (SELECT min(comment_id) FROM comment), 1,"
            " '20200101000000', ?)",
            (key, len(data), *picture.size, _METADATA, picture.format.lower(), _base36_sha1(data)),
        )

    def execute(self, statement, *values):
        """For states that MediaWiki does not enter on request, such as an impossible size."""
        with self._database() as database:
            return database.execute(statement, values).fetchall()

    def page_id(self, name):
        return self.execute(
            "SELECT page_id FROM page WHERE page_namespace = 6 AND page_title = ?", _key(name)
        )[0][0]

    @contextmanager
    def changes(self):
        """Collects uploads, edits, moves and deletions, which MediaWiki then makes in one process."""
        changes = Changes(self.folder / "uploads")
        yield changes
        _php(
            Path(__file__).with_name("wiki_changes.php"), input=json.dumps(changes.list), env=self.environment
        )

    @contextmanager
    def _database(self):
        with closing(sqlite3.connect(self.folder / "data/wiki.sqlite", timeout=60)) as database, database:
            yield database


class Changes:
    def __init__(self, folder):
        self.folder, self.list = folder, []

    def upload(self, name, data, *categories):
        path = self.folder / (hashlib.sha1(data).hexdigest() + Path(name).suffix)
        path.write_bytes(data)
        self._add("upload", f"File:{name}", path=str(path), text=in_categories(*categories))

    def edit(self, title, text):
        self._add("edit", title, text=text)

    def category(self, name, *parents):
        self.edit(f"Category:{name}", in_categories(*parents) or name)

    def move(self, title, to, redirect=True):
        self._add("move", title, to=to, redirect=redirect)

    def delete(self, title):
        self._add("delete", title)

    def _add(self, action, title, **details):
        self.list.append({"action": action, "title": title, **details})


_METADATA = '{"data":{"MEDIAWIKI_EXIF_VERSION":2}}'


def _key(title):
    return title.replace(" ", "_")


def _timestamp(date):
    return "".join(filter(str.isdigit, str(date))).ljust(14, "0")[:14]


def _base36_sha1(data):
    number = int(hashlib.sha1(data).hexdigest(), 16)
    return "".join(
        "0123456789abcdefghijklmnopqrstuvwxyz"[number // 36**place % 36] for place in range(30, -1, -1)
    )


def _php(*arguments, **options):
    done = subprocess.run(["php", *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def _install(wiki):
    folder = wiki.folder
    for name in ("data", "cache", "uploads", "site/images"):
        (folder / name).mkdir(parents=True)
    (folder / "site/api.php").write_text(f"<?php require '{MEDIAWIKI}/api.php';")
    options = {"dbtype": "sqlite", "dbname": "wiki", "dbpath": folder / "data", "confpath": folder}
    options |= {"server": wiki.origin, "scriptpath": "", "pass": "only-on-loopback", "skins": "MonoBook"}
    flags = [part for name, value in options.items() for part in (f"--{name}", value)]
    _php(MEDIAWIKI / "maintenance/install.php", *flags, "Commons", "Admin", env=wiki.environment)
    with (folder / "LocalSettings.php").open("a") as settings:
        settings.write(SETTINGS)


@contextmanager
def running_wiki(folder):
    """An empty wiki, which takes a few seconds to install. Keep one for a whole session."""
    if not MEDIAWIKI.is_dir():
        pytest.skip("needs Debian's mediawiki, php-cli, php-sqlite3 and php-gd")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    wiki = Wiki(Path(folder), port)
    _install(wiki)
    command = ["php", "-d", "opcache.enable_cli=1", "-S", f"127.0.0.1:{port}", "-t", wiki.folder / "site"]
    with (wiki.folder / "server.log").open("w") as log:
        server = subprocess.Popen(command, env=wiki.environment, stdout=log, stderr=log)
    try:
        _wait_for(wiki, server)
        yield wiki
    finally:
        server.kill()
        server.wait()


def _wait_for(wiki, server):
    while server.poll() is None:
        try:
            reply = httpx.get(
                wiki.api, params={"action": "query", "format": "json"}, timeout=120, trust_env=False
            )
        except httpx.ConnectError:
            time.sleep(0.05)
        else:
            assert reply.status_code == 200, reply.text
            return
    pytest.fail((wiki.folder / "server.log").read_text())


def by_class(listing):
    """Label -> file names, of the pictures that a listing could get."""
    classes = {}
    for row in listing.records.to_pylist():
        if not row["error"]:
            classes.setdefault(row["label"], set()).add(row["key"].removeprefix("File:"))
    return classes


def sizes(listing):
    return {label: len(names) for label, names in by_class(listing).items()}


def errors(listing):
    return {row["key"]: row["error"] for row in listing.records.to_pylist() if row["error"]}
