"""Validation of data.url, which is committed with params.yaml. No message includes the URL: it may hold a secret."""

import re
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from churnlab.core.exceptions import ChurnlabError

SUPPORTED_SCHEMES = ("http", "https", "s3", "gs")
SECRET_PARAMETER_PATTERN = re.compile(
    r"token|secret|passw|pwd|signature|credential|auth|jwt|session|key$|^(sig|code|pass)$", re.I
)
# On these domains and their subdomains, the URL alone grants access to the file.
SHARING_DOMAINS = {
    "Google Drive or Sheets": [
        "docs.google.com",
        "drive.google.com",
        "googleusercontent.com",
        "script.google.com",
        "sheets.google.com",
        "sheets.googleapis.com",
        "spreadsheets.google.com",
        "usercontent.google.com",
    ],
    "SharePoint or OneDrive": [
        "1drv.com",
        "1drv.ms",
        "microsoftpersonalcontent.com",
        "onedrive.com",
        "onedrive.live.com",
        "sharepoint.cn",
        "sharepoint.com",
        "sharepoint.us",
    ],
    "Airtable": ["airtable.com", "airtableusercontent.com"],
    "Box": ["box.com", "box.net", "boxcloud.com"],
    "Dropbox": ["db.tt", "dropbox.com", "dropboxusercontent.com"],
    "Egnyte": ["egnyte.com"],
    "iCloud": ["icloud.com", "icloud-content.com"],
    "MediaFire": ["mediafire.com"],
    "MEGA": ["mega.io", "mega.nz"],
    "pCloud": ["pcloud.com", "pcloud.link"],
    "Proton Drive": ["drive.proton.me"],
    "ShareFile": ["sharefile.com", "sharefile.eu"],
    "WeTransfer": ["we.tl", "wetransfer.com"],
}
# These run on the customer's own domain, and are detected by the path: /s/ and a token of 15 or more characters.
SELF_HOSTED_SHARE_PATTERN = re.compile(r"/s/[A-Za-z0-9]{15,}(/download)?/?$")


def check_url(url: str) -> None:
    """Raise an error if `url` is malformed, has an unsupported scheme, is a share link or contains credentials."""
    try:
        parts = urlsplit(url)
    except ValueError:
        raise ChurnlabError(
            "data.url is not a valid URL. Expected the form https://HOST/PATH.", code="invalid-url"
        ) from None
    if parts.scheme not in SUPPORTED_SCHEMES or not parts.hostname:
        raise ChurnlabError(
            "data.url must start with http://, https://, s3:// or gs://. For a path, use data.file.",
            code="unsupported-url-scheme",
        )
    service = _detect_sharing_service(parts)
    if service:
        raise ChurnlabError(
            f"data.url is a share link ({service}). Anyone who has it can read the file, and params.yaml is committed "
            "to git. Download the file in your browser, and give its path: to `init` as --data, or in a project as "
            "data.file, under data/ and with data.url: null.",
            code="share-link",
        )
    keys = [key for key, _ in parse_qsl(f"{parts.query}&{parts.fragment}")]
    if "@" in parts.netloc or any(SECRET_PARAMETER_PATTERN.search(key) for key in keys):
        raise ChurnlabError(
            "data.url contains a password, token or signature, and params.yaml is committed to git. "
            "Put the secret in ~/.netrc or the provider's environment variables, or download the file yourself.",
            code="credentials-in-url",
        )


def is_http_url(url: str) -> bool:
    """Return whether `url` is an HTTP or HTTPS URL."""
    return urlsplit(url).scheme in ("http", "https")


def _detect_sharing_service(parts: SplitResult) -> str | None:
    if not is_http_url(parts.geturl()):
        return None
    host = "." + unquote(parts.hostname or "").lower().rstrip(".")
    for service, domains in SHARING_DOMAINS.items():
        if any(host.endswith(f".{domain}") for domain in domains):
            return service
    return "Nextcloud or ownCloud" if SELF_HOSTED_SHARE_PATTERN.search(parts.path) else None
