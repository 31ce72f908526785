"""Checks the variables that every HTTP client reads from the environment."""

import urllib.request

import httpx

from imagepipeline_data.errors import UserError


def check_proxy_variables() -> None:
    """Refuses what httpx 0.28 cannot use. A proxy's value is not shown, since it may hold a password."""
    proxies = urllib.request.getproxies()
    try:
        httpx.Client(verify=False).close()  # It sends nothing, so it needs no certificates.
    except (ImportError, ValueError, httpx.InvalidURL):
        for scheme in ("https", "http", "all"):
            if scheme in proxies and not _is_web_proxy(proxies[scheme]):
                raise UserError(
                    f"The variable {scheme}_proxy or {scheme.upper()}_PROXY does not name an HTTP proxy. "
                    "Write it as http://HOST:PORT, or unset it. SOCKS needs the package socksio."
                ) from None
        raise UserError(
            f'The variable no_proxy or NO_PROXY, "{proxies.get("no")}", has an entry that cannot be read. '
            "Write IPv6 addresses without brackets, and take out IPv6 ranges such as fd00::/8."
        ) from None


def _is_web_proxy(url: str) -> bool:
    try:
        httpx.HTTPTransport(verify=False, proxy=url if "://" in url else f"http://{url}").close()
    except (ImportError, ValueError, httpx.InvalidURL):
        return False
    return True
