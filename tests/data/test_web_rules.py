"""The rules about URLs that need no server. tests/servers/web has the rest."""

import os
from email.utils import formatdate

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from imagepipeline_data.credentials import public_url, without_credentials
from imagepipeline_data.errors import UserError
from imagepipeline_data.sources.web.freshness import fresh_seconds
from imagepipeline_data.sources.web.hosts import is_public
from imagepipeline_data.sources.web.settings import WebSettings
from imagepipeline_data.sources.web.traffic import Site, open_client
from tests.support.sources import column, listed, photo

URL = "https://example.org/a/1.jpg"
NOW = 2e9
SITE = Site("A site", "web", "site")


@pytest.mark.parametrize(
    "query",
    [
        "AWSAccessKeyId=A&Expires=1&Signature=a%2Bb%3D&x-amz-security-token=T",
        "X-Amz-Algorithm=AWS4&X-Amz-Credential=A%2F&X-Amz-Date=1&X-Amz-Expires=9&X-Amz-Signature=S",
        "GoogleAccessId=a@b.example&Expires=1&Signature=S",
        "X-Goog-Algorithm=G&X-Goog-Credential=C&X-Goog-Date=1&X-Goog-SignedHeaders=host&x-goog-signature=S",
        "sp=r&st=1&se=2&spr=https&sv=2022-11-02&sr=b&skoid=O&sktid=T&sig=S",
        "Policy=P&Signature=S&Key-Pair-Id=K",
        "temp_url_sig=S&temp_url_expires=1",
        "token=T&expires=1",
        "access_token=T",
        "apiKey=K",
        "key=AIzaSyA-0123",
        "Password=P",
        "tempauth=T",
        "verify=1-S",
        "ex=1&is=2&hm=S",
        "md5=S&expires=1",
    ],
)
def test_credentials_go_and_the_rest_of_the_query_stays(query):
    assert public_url(f"{URL}?{query}") == URL
    assert public_url(f"{URL}?id=7&{query}&versionId=3 (2)") == f"{URL}?id=7&versionId=3 (2)"


@pytest.mark.parametrize("login", ["alice:pw", "token", "a@b.example:p@w", "alice:p/w", "alice:p#w?", ":pw"])
def test_a_login_goes(login):
    assert public_url(URL.replace("://", f"://{login}@")) == URL


@pytest.mark.parametrize(
    "text",
    [
        f"{URL}?id=7&&se=1&expires=2&key=b/2.jpg&x-oss-process=resize#top",
        "https://example.org/get?key=1234567",
        "https://example.org:8080/@alice/1@2x.jpg?",
        "http://[::1]:80/a@b",
        "what?token=1.jpg",
    ],
)
def test_anything_else_stays_as_it_is(text):
    assert public_url(text) == without_credentials(text) == text


@pytest.mark.parametrize("url", ["image?key={}&size=512", "thumbs/512?key={}", "get?w=9&token={}"])
def test_a_token_that_may_name_the_picture_keeps_urls_apart_in_any_listing(url):
    one, other = (public_url(f"https://example.org/{url.format(each)}") for each in ("photo_01", "photo_02"))
    assert one != other and "photo_" not in one


def test_a_url_inside_another_loses_its_credentials():
    proxy = "https://example.org/resize?url=https%3A%2F%2Fexample.org%2F1.jpg"
    assert public_url(f"{proxy}%3Ftoken%3DT") == proxy


@pytest.mark.parametrize(
    "text", ['"{0}" failed.', "See {0}.", "{0},cat,{0},0.5\n", "['{0}']", '<a href="{0}">{0}</a>', "({0})"]
)
@pytest.mark.parametrize("sign", ["&", "&amp;", r"\u0026"])
def test_a_text_loses_only_the_credentials(text, sign):
    secret = f"https://a:pw@example.org/1,2.jpg?id=7{sign}w=9{sign}Expires=1{sign}Signature=S"
    assert without_credentials(text.format(secret)) == text.format(
        f"https://example.org/1,2.jpg?id=7{sign}w=9"
    )


def test_a_tables_keys_and_any_error_have_no_credentials(store, tmp_path):
    signed = f"{URL}?token=hunter"
    rows = {"key": [signed], "group": [signed], "label": ["cat"], "image": [photo(0)]}
    pq.write_table(pa.table(rows), tmp_path / "t.parquet")
    assert column(listed(store, table=tmp_path / "t.parquet"), "group") == {URL: URL}

    (tmp_path / "m.csv").write_text(f"path,label,split\n1.jpg,cat,{signed}\n")
    for manifest in (tmp_path / "m.csv", signed):
        with pytest.raises(UserError, match=f'"{URL}"'):
            listed(store, manifest=manifest)


def test_only_addresses_of_the_internet_are_public():
    local = ["127.9.9.9", "0.0.0.0", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.0.1", "100.64.0.1"]
    local += ["192.0.0.192", "224.0.0.1", "::", "::1", "fe80::1%eth0", "fd00::1", "fec0::1", "ff02::1"]
    local += ["::ffff:10.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"]
    public = ["1.2.3.4", "172.32.0.1", "2a00::1", "::ffff:1.2.3.4", "64:ff9b::102:304"]
    assert list(filter(is_public, local + public)) == public


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({}, 7),
        ({"cache-control": 'Public, Max-Age="60"', "expires": NOW + 900}, 60),
        ({"cache-control": "max-age=60", "age": "45"}, 15),
        ({"cache-control": "max-age=60", "date": NOW - 20}, 40),
        ({"cache-control": "max-age=60, no-cache"}, 0),
        ({"cache-control": 'max-age=60, no-cache="set-cookie"'}, 60),
        ({"cache-control": "no-store"}, 0),
        ({"cache-control": "max-age=soon"}, 0),
        ({"expires": NOW + 900, "date": NOW + 800}, 100),
        ({"expires": "0", "last-modified": NOW - 500}, 0),
        ({"last-modified": NOW - 500}, 50),
    ],
)
def test_freshness_follows_rfc_9111(headers, seconds):
    texts = {name: each if isinstance(each, str) else formatdate(each) for name, each in headers.items()}
    assert fresh_seconds(texts, NOW, unstated=7) == seconds


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("all_proxy", "socks4://127.0.0.1:9"),
        ("HTTPS_PROXY", "http://ann:secret@127.0.0.1:port"),
        ("no_proxy", "localhost,fd00::/8"),
        ("no_proxy", "[::1]"),
    ],
)
def test_a_proxy_variable_that_cannot_be_used_is_named(variable, value, store, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, value)
    with pytest.raises(UserError, match=variable) as refusal, open_client(store, WebSettings(), SITE):
        pass
    assert "secret" not in str(refusal.value)
    with open_client(store, WebSettings(proxy="http://127.0.0.1:9"), SITE):  # It takes their place.
        pass
