"""Sending a job's results to their URLs, and trying again while that can help.

The job has done its work by now, and a failed upload would have it run again. So each file is
tried for as long as its failure may pass. HTCondor runs this in the place of its curl plug-in,
which makes each try. It may import only node_network.py of ours.

That plug-in quotes the proxies in its errors. So where one has a password, downloads pass through
here too, and no result reaches HTCondor with that in it.
"""

from __future__ import annotations

import base64
import http.client
import math
import os
import re
import socket
import subprocess
import sys
import time
import urllib.parse
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path

from .node_network import Network, proxy_logins

# Seconds for which a failure is borne, by its kind.
FINAL = 0.0
DOUBTFUL = 600.0
"""It may pass, but a mistake looks just the same."""
PASSING = math.inf
LONGEST_PAUSE = 16
NOTE = "upload-failure"
"""The file, beside a job's scratch folder, that names a URL which is being tried again, and why."""

# Codes of libcurl-errors(3).
_NO_SUCH_HOST = 6
_HTTP_REFUSAL = 22
_CANNOT_REWIND = 65
_FINAL_CODES = {
    1,  # the protocol is unknown
    3,  # the URL is malformed
    4,  # libcurl was built without what the URL needs
    9,  # access is denied
    47,  # redirects have no end
    51,  # the certificate is for another name, in libcurl before 7.62
    60,  # the certificate is not trusted
    67,  # the login is denied
    77,  # the node has no authorities
}
_PASSING_CODES = {
    7,  # no connection
    16,  # an error of HTTP/2
    18,  # cut off
    28,  # timed out
    42,  # stalled
    52,  # an empty answer
    55,  # sending failed
    56,  # receiving failed
    92,  # an error of an HTTP/2 stream
}
_PASSING_STATUSES = {408, 423, 425, 429}  # timed out, locked, too early, too many requests
_REDIRECTS = {301, 302, 307, 308}
_MOVED_FOR_GOOD = {301, 308}
_NOT_SUPPORTED = {501, 505}  # the server knows no PUT, or not our HTTP
_FINAL_STATUSES = {*range(400, 500), *_NOT_SUPPORTED} - _PASSING_STATUSES
# Squid says the first of a name that does not exist, and also when its name server is down. Its
# release 5.7 says the others instead.
_SQUID_HAS_NO_ADDRESS = {"ERR_DNS_FAIL 0", "ERR_CANNOT_FORWARD 0", "ERR_READ_ERROR 0"}
# libcurl cuts its errors short, but leaves at least so many bytes of a proxy that it quotes.
_SHORTEST_QUOTE = 64
_STRING = r'"(?:[^"\\]|\\.)*"'


@dataclass
class _Upload:
    """One file. `request` and `result` are the ads that HTCondor and its plug-in exchange."""

    request: str
    url: str
    result: str = ""
    patience: float = PASSING
    failing_since: float = 0.0

    @property
    def has_succeeded(self) -> bool:
        return _attribute(self.result, "TransferSuccess") == "true"

    @property
    def failure(self) -> str:
        """In words. The URL is without its login and its query, either of which may be a secret."""
        url = re.sub(r"(?<=//)[^/]*@|\?.*", "", self.url)
        error = _unquoted(_attribute(self.result, "TransferError")) or "the plug-in has died"
        return f"{url} ({error.partition(' (with environment: ')[0]})"

    def is_worth_another_try(self, network: Network) -> bool:
        """Weigh the latest failure. One of another kind than the last has its patience afresh."""
        patience = patience_for(self.url, self.result, network)
        if patience != self.patience:
            self.patience = patience
            self.failing_since = time.monotonic()
        return time.monotonic() - self.failing_since < patience


def main(plugin: str, until: float) -> None:
    """Do what HTCondor's arguments ask for with `plugin`, until the time `until` at most."""
    requests = Path(sys.argv[sys.argv.index("-infile") + 1])
    results = Path(sys.argv[sys.argv.index("-outfile") + 1])
    if "-upload" not in sys.argv:
        status, answers = _run(plugin, requests)
        _write(results, answers)
        sys.exit(1 if status else 0)
    network = Network(os.environ)
    asked = _ads(os.fsdecode(requests.read_bytes()))
    uploads = [_Upload(ad, url) for ad in asked if (url := _url(ad))]
    waiting = uploads
    pause = 1
    while True:
        _try_once(plugin, waiting, requests)
        _write(results, [upload.result for upload in uploads])
        failed = [upload for upload in waiting if not upload.has_succeeded]
        waiting = [upload for upload in failed if upload.is_worth_another_try(network)]
        if not waiting or time.time() + pause >= until:
            break
        _leave_note(requests, waiting[0].failure)
        time.sleep(pause)
        pause = min(pause * 2, LONGEST_PAUSE)
    _leave_note(requests, "")
    sys.exit(0 if all(upload.has_succeeded for upload in uploads) else 1)


def _try_once(plugin: str, uploads: list[_Upload], requests: Path) -> None:
    """What has arrived is not sent again, since a store may refuse to replace a file."""
    _write(requests, [upload.request for upload in uploads])
    # By itself the plug-in would spend minutes on some failures before we could weigh them.
    os.environ["CONDOR_CURL_MAX_RETRY_ATTEMPTS"] = "1"
    _status, answers = _run(plugin, requests, "-upload")
    # It answers in the order of the requests, or not at all.
    for upload, result in zip(uploads, answers):
        upload.result = _with_redirect_as_failure(result)


def _run(plugin: str, requests: Path, *flags: str) -> tuple[int, list[str]]:
    """The plug-in's exit status and result ads. It prints those, so no file ever has a password."""
    ran = subprocess.run([plugin, "-infile", str(requests), *flags], stdout=subprocess.PIPE)
    return ran.returncode, _ads(re.sub(_STRING, _without_logins, os.fsdecode(ran.stdout)))


def _without_logins(string: re.Match[str]) -> str:
    """A ClassAd string, less the proxies' logins, be they whole or cut short."""
    text = original = _unquoted(string[0])
    for login in sorted(proxy_logins(os.environ), key=len, reverse=True):
        secret = os.fsencode(login).decode("latin-1")
        for end in range(len(secret), min(len(secret), _SHORTEST_QUOTE) - 1, -1):
            text = text.replace(secret[:end], "")
    if text == original:
        return string[0]
    return '"' + re.sub(r'[^ -~]|["\\]', lambda odd: f"\\{ord(odd[0]):03o}", text) + '"'


def _unquoted(string: str) -> str:
    """What a ClassAd string stands for, with a letter for each byte."""
    return os.fsencode(string[1:-1]).decode("unicode_escape")


def _with_redirect_as_failure(result: str) -> str:
    """Say so if an upload has ended at a redirect.

    The plug-in cannot follow one once it has begun to send. One that leads nowhere it takes for a
    success, although nothing was stored.
    """
    code = _attribute(result, "LibcurlReturnCode")
    status = int(_attribute(result, "TransferHTTPStatusCode") or 0)
    if status not in _REDIRECTS or code not in ("0", str(_CANNOT_REWIND)):
        return result
    error = f"The server answered with a redirect ({status}) that the upload could not follow"
    # Of two attributes with one name, HTCondor takes the last, and `_attribute` does too.
    return f'{result[:-1]}; TransferSuccess = false; TransferError = "{error}" ]'


def _leave_note(requests: Path, failure: str) -> None:
    """The pilot passes it on to a user who asks. The upload does not depend on it."""
    for folder in requests.absolute().parents:
        if folder.match("x/dir_*"):
            with suppress(OSError):
                (folder / NOTE).write_bytes(failure.encode("latin-1", "replace"))
            return


def patience_for(url: str, result: str, network: Network) -> float:
    """For how long to bear the failure that the plug-in's `result` ad tells of."""
    if not result:  # The plug-in has died.
        return DOUBTFUL
    code = int(_attribute(result, "LibcurlReturnCode") or -1)
    status = int(_attribute(result, "TransferHTTPStatusCode") or 0)
    # Without a code it never got as far as libcurl: the file or a token is missing.
    if code < 0 or code in _FINAL_CODES:
        return FINAL
    if code == 0 or (code == _CANNOT_REWIND and status in _MOVED_FOR_GOOD):
        return FINAL  # It has ended at a redirect, and would again.
    # The status is 0 if it was a proxy that answered, when asked for a tunnel.
    if code == _HTTP_REFUSAL and status in _FINAL_STATUSES:
        return FINAL
    try:
        if code == _NO_SUCH_HOST:
            return _ask_resolver(url)
        if code != _HTTP_REFUSAL and code not in _PASSING_CODES:
            return DOUBTFUL
        proxy = network.proxy_for(url)
        return _ask_proxy(proxy, url) if proxy else PASSING
    except ValueError:  # libcurl has made more of the URL than Python can.
        return DOUBTFUL


def _ask_resolver(url: str) -> float:
    """libcurl has one code for a name that does not exist and for a name server that is down."""
    try:
        socket.getaddrinfo(urllib.parse.urlsplit(url).hostname, None)
    except OSError as error:
        # Not EAI_NODATA, which also comes when only the question for one family has failed.
        if error.errno == socket.EAI_NONAME:
            return FINAL
    return DOUBTFUL


def _ask_proxy(proxy: str, url: str) -> float:
    """libcurl reports a proxy's refusal, and a name that it cannot find, as a server that is down."""
    at = urllib.parse.urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    target = urllib.parse.urlsplit(url)
    if at.scheme != "http" or not at.hostname:
        return PASSING
    headers = {}
    if at.username:
        login = urllib.parse.unquote(f"{at.username}:{at.password or ''}")
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    server = target.netloc.rpartition("@")[2]
    is_tunnel = target.scheme == "https"
    try:
        with closing(http.client.HTTPConnection(at.hostname, at.port or 1080, 30)) as connection:
            if is_tunnel:
                with_port = server if target.port else f"{server}:443"
                connection.request("CONNECT", with_port, headers=headers)
            else:
                connection.request("HEAD", f"{target.scheme}://{server}/", headers=headers)
            answer = connection.getresponse()
    except (OSError, http.client.HTTPException):
        return PASSING
    if is_tunnel and answer.status in (403, 407):
        return FINAL
    if answer.getheader("X-Squid-Error") in _SQUID_HAS_NO_ADDRESS:
        return DOUBTFUL
    return PASSING


def _url(request: str) -> str:
    """A request's URL as libcurl gets it, without a token's name. Some ads have no URL."""
    url = _attribute(request, "Url").strip('"')
    return re.sub(r"^dav", "http", re.sub(r"^[^:]*\+", "", url))


def _attribute(ad: str, name: str) -> str:
    """The text of a plain value anywhere in an ad, or nothing. Text within strings is skipped."""
    values = re.findall(rf"(?i)\b{name} = ({_STRING}|[\w-]+)|{_STRING}", ad)
    return next(filter(None, reversed(values)), "")


def _ads(text: str) -> list[str]:
    """The outermost ads in a text."""
    ads = []
    depth = start = 0
    for token in re.finditer(rf"{_STRING}|[][]", text):
        if token[0] == "[":
            if not depth:
                start = token.start()
            depth += 1
        elif token[0] == "]":
            depth -= 1
            if not depth:
                ads.append(text[start : token.end()])
    return ads


def _write(file: Path, ads: list[str]) -> None:
    file.write_bytes(os.fsencode("".join(ads)))
