"""The client finds its server and its keys as Amazon's own tools do."""

import ssl
import subprocess
from urllib.parse import parse_qs, urlsplit

import pytest

from imagepipeline_data.errors import UserError
from imagepipeline_data.storage import Location
from tests.support import s3


@pytest.fixture
def file(seaweed):
    (file := Location.parse(s3.new_prefix()) / "file").write_bytes(b"content")
    return file


def test_requests_go_through_the_proxy_unless_it_is_told_to_pass_them_by(file, monkeypatch):
    with s3.Proxy() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        for bypassed in ("", "127.0.0.1"):
            monkeypatch.setenv("no_proxy", bypassed)
            monkeypatch.setenv("NO_PROXY", bypassed)
            assert (file.read_bytes(), len(proxy.requests)) == (b"content", 1)


def test_a_profile_gives_the_endpoint_the_keys_and_the_ca_bundle(file, tmp_path, monkeypatch):
    key, certificate, config = (tmp_path / name for name in ("key.pem", "ca.pem", "config"))
    options = "req -x509 -nodes -newkey ed25519 -subj /CN=tests -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *options.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate, key)
    proxy = s3.Proxy()
    proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
    config.write_text(
        f"[profile ours]\nendpoint_url = {proxy.url.replace('http', 'https')}\nmax_attempts = 1\n"
        f"aws_access_key_id = {s3.KEY}\naws_secret_access_key = {s3.SECRET}\n"
    )
    for name in ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(config))
    monkeypatch.setenv("AWS_PROFILE", "theirs")
    with pytest.raises(UserError, match=r"theirs.*AWS_PROFILE"):
        file.read_bytes()
    monkeypatch.setenv("AWS_PROFILE", "ours")
    with proxy:
        with pytest.raises(UserError, match="AWS_CA_BUNDLE"):
            file.read_bytes()
        monkeypatch.setenv("AWS_CA_BUNDLE", str(certificate))
        assert file.read_bytes() == b"content"


def test_no_metadata_server_is_asked_for_the_keys_of_another_server(file, monkeypatch):
    with s3.Proxy(lambda request: setattr(request, "fate", 404)) as stand_in:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", stand_in.url)
        for name in ("EC2_METADATA_DISABLED", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
            monkeypatch.delenv(f"AWS_{name}")
        with pytest.raises(UserError, match="Check the credentials"):
            file.read_bytes()
        assert stand_in.requests == []


def test_a_refused_upload_is_explained(file, proxy):
    proxy.before = lambda request: setattr(request, "fate", 403)
    with pytest.raises(UserError, match=f"S3 refuses {file}"):
        file.write_bytes(b"other")


def listing_of(*keys):
    """SeaweedFS cannot hold the keys that these tests are about, so the proxy answers for it."""

    def before(request):
        asked = {name: value for name, [value] in parse_qs(urlsplit(request.path).query).items()}
        prefix, parts = asked["prefix"], {}
        for key in (key for key in sorted(keys) if key.startswith(prefix)):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in asked:
                parts[f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"] = None
            else:
                facts = f"<Size>{int('.' in key)}</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
                parts[f"<Contents><Key>{key}</Key><ETag>e</ETag>{facts}</Contents>"] = None
        body = "<IsTruncated>false</IsTruncated>" + "".join(parts)
        request.fate = f"<ListBucketResult>{body}</ListBucketResult>".encode()

    return before


def test_an_empty_object_does_not_hide_the_folder_of_its_name(proxy):
    proxy.before = listing_of("photos", "photos-old/a.jpg", "photos/", "photos/a", "photos/a/1.jpg")
    photos = Location.parse("s3://bucket/photos")
    assert photos.stat().is_folder
    assert [(entry.name, entry.is_folder) for entry in photos.entries()] == [("a", True)]


def test_a_key_with_two_slashes_is_not_left_out_in_silence(proxy):
    proxy.before = listing_of("photos/a/1.jpg", "photos/a//2.jpg")
    with pytest.raises(UserError, match='s3://bucket/photos/a has keys that go on with "//"'):
        Location.parse("s3://bucket/photos/a").entries()
